/* Corrects an ensemble's members by their residuals at the nearest row that the physics computed.

   Features and results are [column][TILE], as dense.h has them. */

/* Neighbours that are compared with a tile together, so that their sums hide each other's
   latency. */
#define GROUP 4
/* The share of the network's error at the nearest row that is added to a row's error estimate, and
   the distance, in radii, within which the correction makes that error good. On methane, hydrogen
   and reactive transport, shares from 0.15 to 0.6 did about equally well. */
#define INHERITED 0.2f
#define CLOSE 0.01f

/* For `depth` vectors of rows: the index of the nearest neighbour, and its squared distance. The
   ring is searched from its oldest row, so that the latest wins a tie. */
INLINE void find_nearest(const Network *network, const Floats *features, Ints *nearest,
                         Floats *distances, const int depth)
{
    const Neighbours *known = network->neighbours;
    const int n_in = network->n_in;
    for (int v = 0; v < depth; v++) nearest[v] = (Ints){0}, distances[v] = splat(INFINITY);
    for (int first = known->next % known->count, left = known->count; left;) {
        const int before_end = known->count - first < left ? known->count - first : left;
        const int size = before_end < GROUP ? before_end : GROUP;
        /* The ring has room for a whole group beyond its end. */
        const float *group = known->features + (size_t)first * n_in;
        Floats sums[GROUP][DEPTH];
        for (int k = 0; k < GROUP; k++)
            for (int v = 0; v < depth; v++) sums[k][v] = splat(0);
        for (int c = 0; c < n_in; c++)
            for (int k = 0; k < GROUP; k++)
                for (int v = 0; v < depth; v++) {
                    const Floats step = features[c * DEPTH + v] - group[k * n_in + c];
                    sums[k][v] += step * step;
                }
        for (int k = 0; k < GROUP; k++)
            for (int v = 0; v < depth; v++) {
                const Ints index = (Ints){0} + (first + k);
                const Ints nearer = (sums[k][v] <= distances[v]) & (index < first + size);
                distances[v] = choose(nearer, sums[k][v], distances[v]);
                nearest[v] = (nearer & index) | (~nearer & nearest[v]);
            }
        left -= size;
        first = first + size < known->count ? first + size : 0;
    }
}

/* Also sets each row's `errors` to what its neighbour's error says of it. The correction draws the
   members together just where the network is poor, so their difference alone would mislead. */
static TARGET __attribute__((noinline)) void correct_by_nearest(const Network *network,
                                                                const Floats *features, int count,
                                                                Floats *first, Floats *second,
                                                                double *errors)
{
    const Neighbours *known = network->neighbours;
    if (!known->count) return;
    Ints nearest[DEPTH];
    Floats distances[DEPTH];
    if (count > TILE - LANES)
        find_nearest(network, features, nearest, distances, DEPTH);
    else
        for (int v = 0; v * LANES < count; v++)
            find_nearest(network, features + v, nearest + v, distances + v, 1);

    const int n_out = network->n_out;
    for (int r = 0; r < count; r++) {
        const size_t slot = nearest[r / LANES][r % LANES];
        const float *residuals = known->residuals + slot * 2 * n_out;
        const float squared = distances[r / LANES][r % LANES];
        const float weight = 1 / (1 + squared / (known->radius * known->radius));
        const float apart = 1 - CLOSE / (CLOSE + sqrtf(squared) / known->radius);
        errors[r] = INHERITED * apart * known->errors[slot].variable + known->errors[slot].constant;
        for (int c = 0; c < n_out; c++) {
            ((float *)first)[c * TILE + r] += weight * residuals[c];
            ((float *)second)[c * TILE + r] += weight * residuals[n_out + c];
        }
    }
}

/* `first` and `second` are the members' results for the span, and become their residuals. A row in
   which anything is not finite is left out. */
INLINE void add_neighbours(const Network *network, const KernelCall *call, Span span,
                           const Floats *features, Floats *first, Floats *second)
{
    const int n_in = network->n_in, n_out = network->n_out;
    Doubles targets[HALVES], base[HALVES], variable[HALVES] = {0}, constant[HALVES] = {0};
    for (int c = 0; c < n_out; c++) {
        const OutputColumn column = network->outputs[c];
        const double gain = column.scale != 0 ? 1 / column.scale : 0;
        load(&call->outputs[c], span, targets);
        Doubles answers[2][HALVES], *errors = column.scale != 0 ? variable : constant;
        decode(column, call, span, (const HalfFloats *)first + c * HALVES, answers[0]);
        decode(column, call, span, (const HalfFloats *)second + c * HALVES, answers[1]);
        for (int h = 0; h < span.halves; h++) {
            const Doubles error = 0.5 * answers[0][h] + 0.5 * answers[1][h] - targets[h];
            errors[h] = larger(errors[h], in_tolerances(error, &network->limits[c], targets[h]));
        }
        if (column.transform != TRANSFORM_NONE)
            transform(column.transform, column.unit, span.halves, targets);
        if (column.base >= 0) load_base(&column, call, span, base);
        for (int h = 0; h < span.halves; h++) {
            if (column.base >= 0) targets[h] -= base[h];
            const HalfFloats wanted =
                __builtin_convertvector((targets[h] - column.shift) * gain, HalfFloats);
            HalfFloats *a = (HalfFloats *)first + c * HALVES + h;
            HalfFloats *b = (HalfFloats *)second + c * HALVES + h;
            *a = wanted - *a, *b = wanted - *b;
        }
    }

    Neighbours *known = network->neighbours;
    const float *x = (const float *)features, *a = (const float *)first, *b = (const float *)second;
    for (int r = 0; r < span.count; r++, x++, a++, b++) {
        int finite = 1;
        for (int c = 0; c < n_in; c++) finite &= fabsf(x[c * TILE]) <= FLT_MAX;
        for (int c = 0; c < n_out; c++)
            finite &= (fabsf(a[c * TILE]) <= FLT_MAX) & (fabsf(b[c * TILE]) <= FLT_MAX);
        if (!finite) continue;
        float *slot = known->features + (size_t)known->next * n_in;
        float *residuals = known->residuals + (size_t)known->next * 2 * n_out;
        for (int c = 0; c < n_in; c++) slot[c] = x[c * TILE];
        for (int c = 0; c < n_out; c++)
            residuals[c] = a[c * TILE], residuals[n_out + c] = b[c * TILE];
        known->errors[known->next] = (RowErrors){fmin(((double *)variable)[r], MOST_ERROR),
                                                 fmin(((double *)constant)[r], MOST_ERROR)};
        known->next = (known->next + 1) % known->capacity;
        known->count += known->count < known->capacity;
    }
}
