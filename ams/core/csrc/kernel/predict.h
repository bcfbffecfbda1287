/* Predict-and-gate, tile by tile. The including file also names the entries PREDICT and
   REMEMBER. */
#include "columns.h"
#include "constraints.h"
#include "neighbours.h"

/* Up to this many rows go through the network one by one. */
#define FEW (LANES / 4)

/* Buffers, each with room for the widest layer on a tile. All but the first three exist only for a
   network with `limits`. */
typedef struct {
    Floats *first, *second, *results;
    Floats *spare, *second_results;
    Doubles *answers, *weights;
} Scratch;

INLINE Scratch lay_out(const Network *network, const KernelCall *call)
{
    Floats *at = (Floats *)call->scratch;
    const size_t size = DEPTH * network->widest;
    Scratch scratch = {.first = at, .second = at + size, .results = at + 2 * size};
    if (network->limits) {
        scratch.spare = at + 3 * size, scratch.second_results = at + 4 * size;
        scratch.answers = (Doubles *)(at + 5 * size), scratch.weights = (Doubles *)(at + 7 * size);
    }
    return scratch;
}

/* `used` vectors of rows, or with 0 a single row. */
INLINE void apply(const Layer *layer, const Floats *in, Floats *out, int used)
{
    if (used)
        apply_to_tile(layer, in, out, used);
    else
        apply_to_row(layer, in, out);
}

/* Runs layers from `in`, writing to `a` and `b` in turn. Returns the one with the result. */
INLINE Floats *apply_all(const Layer *layers, int count, Floats *in, Floats *a, Floats *b, int used)
{
    for (int i = 0; i < count; i++) {
        Floats *out = i % 2 ? b : a;
        apply(&layers[i], in, out, used);
        in = out;
    }
    return in;
}

INLINE Floats feature(const Floats *values, int j, int v, int used)
{
    return used ? values[j * DEPTH + v] : splat(((const float *)values)[j]);
}

/* From the features in `scratch.first` to `scratch.results`, the raw scores and the leverages. */
INLINE void evaluate(const Network *network, Scratch scratch, int used, Floats *scores,
                     Floats *leverages)
{
    const int last = network->n_body - 1, vectors = used ? used : 1;
    Floats *hidden =
        apply_all(network->layers, last, scratch.first, scratch.second, scratch.first, used);
    if (network->n_estimator) {
        const Layer *estimator = network->layers + network->n_body;
        const Layer *whitening = estimator + network->n_estimator;
        Floats *spare = hidden == scratch.first ? scratch.second : scratch.first;
        Floats *estimates =
            apply_all(estimator, network->n_estimator, hidden, spare, scratch.results, used);
        for (int v = 0; v < vectors; v++) scores[v] = feature(estimates, 0, v, used);
        apply(whitening, hidden, spare, used);
        for (int v = 0; v < vectors; v++) {
            Floats sum = {0};
            for (int j = 0; j < whitening->n_out; j++)
                sum += feature(spare, j, v, used) * feature(spare, j, v, used);
            leverages[v] = sum;
        }
    }
    apply(&network->layers[last], hidden, scratch.results, used);
    for (int v = 0; v < vectors && !network->n_estimator; v++)
        scores[v] = feature(scratch.results, network->n_out, v, used);
}

/* The same, with the lanes across a layer's outputs, so that a row does not pay for a vector. */
INLINE void evaluate_few(const Network *network, Scratch scratch, int count, float *scores,
                         float *leverages)
{
    const size_t size = network->widest / LANES;
    const Scratch small = {.first = scratch.second,
                           .second = scratch.second + size,
                           .results = scratch.second + 2 * size};
    for (int r = 0; r < count; r++) {
        Floats score = {0}, leverage = {0};
        for (int c = 0; c < network->n_in; c++)
            ((float *)small.first)[c] = ((const float *)scratch.first)[c * TILE + r];
        evaluate(network, small, 0, &score, &leverage);
        for (int c = 0; c < network->n_out; c++)
            ((float *)scratch.results)[c * TILE + r] = ((const float *)small.results)[c];
        scores[r] = score[0];
        leverages[r] = leverage[0];
    }
}

/* Runs both members of an ensemble. The features in `scratch.first` stay as they are. */
INLINE void evaluate_members(const Network *network, Scratch scratch, int used)
{
    const Layer *members[2] = {network->layers, network->layers + network->n_body};
    const int depths[2] = {network->n_body, network->n_second};
    for (int m = 0; m < 2; m++) {
        const int last = depths[m] - 1;
        Floats *hidden =
            apply_all(members[m], last, scratch.first, scratch.second, scratch.spare, used);
        apply(&members[m][last], hidden, m ? scratch.second_results : scratch.results, used);
    }
}

/* Writes the members' mean, made to meet the constraints. Their difference, the distance that the
   constraints moved the answer, and the error `inherited` from its neighbour add up to an estimate
   of its error in tolerances. The score becomes the log of that, unless the estimator's is
   higher. */
static TARGET __attribute__((noinline)) void write_refined(const Network *network,
                                                           const KernelCall *call, Scratch scratch,
                                                           Span span, const Doubles *inherited,
                                                           Floats *scores, RowFlags *flags)
{
    Doubles errors[HALVES], other[HALVES];
    for (int h = 0; h < span.halves; h++) errors[h] = every(0);
    for (int c = 0; c < network->n_out; c++) {
        const OutputColumn column = network->outputs[c];
        Doubles *values = scratch.answers + c * HALVES;
        decode(column, call, span, (const HalfFloats *)scratch.results + c * HALVES, values);
        if (!network->n_second) continue;
        decode(column, call, span, (const HalfFloats *)scratch.second_results + c * HALVES, other);
        for (int h = 0; h < span.halves; h++) {
            const Doubles difference = values[h] - other[h];
            values[h] = 0.5 * values[h] + 0.5 * other[h];
            errors[h] =
                larger(errors[h], in_tolerances(difference, &network->limits[c], values[h]));
        }
        if (column.is_integer != 0) round_whole(span, values);
    }
    for (int c = 0; c < network->n_out; c++) /* before a bound can make infinity finite */
        for (int h = 0; h < span.halves; h++)
            flags->bad_output[h] |= ~(magnitude(scratch.answers[c * HALVES + h]) <= DBL_MAX);
    constrain(network, call, span, scratch.answers, scratch.weights, errors);
    for (int c = 0; c < network->n_out; c++)
        write_column(&call->outputs[c], span, scratch.answers + c * HALVES, flags);

    for (int h = 0; h < span.halves; h++) {
        HalfFloats *kept = (HalfFloats *)scores + h;
        const Doubles error = errors[h] + inherited[h];
        Doubles score =
            logarithm(either(error > MOST_ERROR, every(MOST_ERROR), error + LEAST_ERROR));
        if (network->n_estimator) score = larger(__builtin_convertvector(*kept, Doubles), score);
        *kept = __builtin_convertvector(score, HalfFloats);
    }
}

INLINE int all_refused(const RowFlags *flags, int count)
{
    for (int r = 0; r < count; r++)
        if (!(flags->bad_input[r / HALF][r % HALF] | flags->novel[r / HALF][r % HALF])) return 0;
    return 1;
}

INLINE ptrdiff_t judge(const Network *network, const KernelCall *call, Span span, RowFlags *flags,
                       float *scores, const float *leverages)
{
    int64_t *novel = (int64_t *)flags->novel;
    const int64_t *bad_input = (const int64_t *)flags->bad_input;
    const int64_t *bad_output = (const int64_t *)flags->bad_output;
    for (int r = 0; r < span.count && network->n_estimator; r++)
        if (!(leverages[r] <= 1)) {
            scores[r] += network->gain * logf(leverages[r]);
            novel[r] |= leverages[r] > network->limit;
        }

    const float threshold = (float)call->threshold;
    uint8_t *restrict verdicts = call->verdicts + span.start;
    float *restrict kept = call->scores + span.start;
    int misses = 0;
    for (int r = 0; r < span.count; r++) {
        int verdict = scores[r] < threshold ? ACCEPTED : UNCERTAIN;
        verdict = ((bad_output[r] != 0) | !(fabsf(scores[r]) <= FLT_MAX)) ? NOT_FINITE : verdict;
        verdict = novel[r] ? NOVEL : verdict;
        verdict = bad_input[r] ? NOT_FINITE : verdict;
        verdicts[r] = (uint8_t)verdict;
        kept[r] = scores[r];
        misses += verdict != ACCEPTED;
    }
    return misses;
}

INLINE ptrdiff_t predict_span(const Network *network, const KernelCall *call, Scratch scratch,
                              ptrdiff_t start, const int count)
{
    const int used = count > FEW || network->n_second ? (count + LANES - 1) / LANES : 0;
    const Span span = {start, count, used ? 2 * used : 1};
    Floats scores[DEPTH], leverages[DEPTH];
    RowFlags flags;
    for (int h = 0; h < HALVES; h++)
        flags.bad_input[h] = flags.novel[h] = flags.bad_output[h] = (Masks){0};
    for (int v = 0; v < DEPTH; v++) scores[v] = splat(INFINITY), leverages[v] = splat(0);

    read_inputs(network, call, span, (HalfFloats *)scratch.first, &flags);
    if (!all_refused(&flags, count)) {
        Doubles inherited[HALVES] = {0};
        if (network->n_second) {
            evaluate_members(network, scratch, used);
            correct_by_nearest(network, scratch.first, count, scratch.results,
                               scratch.second_results, (double *)inherited);
        } else if (used) {
            evaluate(network, scratch, used, scores, leverages);
        } else {
            evaluate_few(network, scratch, count, (float *)scores, (float *)leverages);
        }
        if (network->limits)
            write_refined(network, call, scratch, span, inherited, scores, &flags);
        else
            write_outputs(network, call, span, (const HalfFloats *)scratch.results, &flags);
    }
    return judge(network, call, span, &flags, (float *)scores, (const float *)leverages);
}

TARGET ptrdiff_t PREDICT(const Network *network, const KernelCall *call)
{
    const Scratch scratch = lay_out(network, call);
    ptrdiff_t misses = 0, start = 0;
    for (; start + TILE <= call->rows; start += TILE)
        misses += predict_span(network, call, scratch, start, TILE);
    if (start < call->rows)
        misses += predict_span(network, call, scratch, start, (int)(call->rows - start));
    return misses;
}

TARGET void REMEMBER(const Network *network, const KernelCall *call)
{
    const Scratch scratch = lay_out(network, call);
    const ptrdiff_t surplus = call->rows - network->neighbours->capacity;
    for (ptrdiff_t start = surplus > 0 ? surplus : 0; start < call->rows; start += TILE) {
        const int count = call->rows - start < TILE ? (int)(call->rows - start) : TILE;
        const int used = (count + LANES - 1) / LANES;
        const Span span = {start, count, 2 * used};
        RowFlags flags = {0};
        read_inputs(network, call, span, (HalfFloats *)scratch.first, &flags);
        evaluate_members(network, scratch, used);
        add_neighbours(network, call, span, scratch.first, scratch.results, scratch.second_results);
    }
}
