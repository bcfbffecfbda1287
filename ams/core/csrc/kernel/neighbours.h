/* Corrects an ensemble's members by their residuals at the nearest rows that the physics computed.

   Features and results are [column][TILE], as dense.h has them. */
#include "kriging.h"

/* Neighbours that are compared with a tile together, so that their sums hide each other's
   latency. */
#define GROUP 4
/* The share of the network's error at the nearest row that is added to a row's error estimate, and
   the distance, in radii, within which the correction makes that error good. On methane, hydrogen
   and reactive transport, shares from 0.15 to 0.6 did about equally well. */
#define INHERITED 0.2f
#define CLOSE 0.01f

/* The ring's rows are dealt, from the oldest, into as many hands as the stencil has neighbours, and
   each hand gives its nearest. That serves as well as the nearest overall, and needs no sorting. */
typedef struct {
    Ints positions[MAX_STENCIL][DEPTH]; /* in the ring, from its oldest row */
    Floats squares[MAX_STENCIL][DEPTH]; /* of the distances */
} Nearest;

/* For `depth` vectors of rows, from vector `from` on. The latest neighbour wins a tie. */
INLINE void find_nearest(const Network *network, const Floats *features, Nearest *nearest, int from,
                         const int depth)
{
    const Neighbours *known = network->neighbours;
    const int n_in = network->n_in;
    for (int hand = 0; hand < known->stencil; hand++)
        for (int v = from; v < from + depth; v++)
            nearest->positions[hand][v] = (Ints){0}, nearest->squares[hand][v] = splat(INFINITY);
    for (int first = known->next % known->count, done = 0, hand = 0; done < known->count;) {
        const int left = known->count - (first > done ? first : done);
        const int size = left < GROUP ? left : GROUP;
        /* The ring has room for a whole group beyond its end. */
        const float *group = known->features + (size_t)first * n_in;
        Floats sums[GROUP][DEPTH];
        for (int k = 0; k < GROUP; k++)
            for (int v = 0; v < depth; v++) sums[k][v] = splat(0);
        for (int c = 0; c < n_in; c++)
            for (int k = 0; k < GROUP; k++)
                for (int v = 0; v < depth; v++) {
                    const Floats step = features[c * DEPTH + from + v] - group[k * n_in + c];
                    sums[k][v] += step * step;
                }
        for (int k = 0; k < GROUP && k < size; k++, done++) {
            Ints *positions = nearest->positions[hand] + from;
            Floats *squares = nearest->squares[hand] + from;
            for (int v = 0; v < depth; v++) {
                const Ints nearer = sums[k][v] <= squares[v];
                squares[v] = choose(nearer, sums[k][v], squares[v]);
                positions[v] = (nearer & done) | (~nearer & positions[v]);
            }
            hand = hand + 1 < known->stencil ? hand + 1 : 0;
        }
        first = first + size < known->count ? first + size : 0;
    }
}

/* Corrects row `r` of the tile, and returns what its nearest neighbour's error says of its own. The
   correction draws the members together just where the network is poor, so their difference alone
   would mislead. */
INLINE double correct_row(const Network *network, const Nearest *nearest, int r,
                          const float *features, float *first, float *second)
{
    const Neighbours *known = network->neighbours;
    Stencil stencil;
    stencil.size = known->stencil < known->count ? known->stencil : known->count;
    float least = INFINITY;
    int latest = 0;
    for (int i = 0; i < stencil.size; i++) {
        const int position = nearest->positions[i][r / LANES][r % LANES];
        const float square = nearest->squares[i][r / LANES][r % LANES];
        stencil.slots[i] = (known->next + position) % known->count;
        if (square < least || (square == least && position > latest))
            least = square, latest = position;
    }
    const size_t slot = (size_t)((known->next + latest) % known->count);
    /* In radii; for a stencil, the distance of a single neighbour that would say as much. */
    float distance = sqrtf(least) / known->radius;
    if (stencil.size > 1 && least > 0 && least < INFINITY) {
        distance = 1 / sqrtf((float)interpolate(network, features, &stencil, first, second));
    } else {
        const int n_out = network->n_out;
        const float *residuals = known->residuals + slot * 2 * n_out;
        const float weight = 1 / (1 + distance * distance);
        for (int c = 0; c < n_out; c++) {
            first[c * TILE] += weight * residuals[c];
            second[c * TILE] += weight * residuals[n_out + c];
        }
    }
    const float apart = 1 - CLOSE / (CLOSE + distance);
    return INHERITED * apart * known->errors[slot].variable + known->errors[slot].constant;
}

/* Also sets each row's `inherited` error. */
static TARGET __attribute__((noinline)) void correct_by_nearest(const Network *network,
                                                                const Floats *features, int count,
                                                                Floats *first, Floats *second,
                                                                double *inherited)
{
    if (!network->neighbours->count) return;
    Nearest nearest;
    if (count > TILE - LANES)
        find_nearest(network, features, &nearest, 0, DEPTH);
    else
        for (int v = 0; v * LANES < count; v++) find_nearest(network, features, &nearest, v, 1);
    for (int r = 0; r < count; r++)
        inherited[r] = correct_row(network, &nearest, r, (const float *)features + r,
                                   (float *)first + r, (float *)second + r);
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
