/* Predict-and-gate, tile by tile. The including file also defines PREDICT, the entry's name. */
#include <float.h>

#include "dense.h"

INLINE void load(const Column *column, ptrdiff_t start, int count, double *values)
{
    const char *at = column->first + start * column->stride;
    if (column->single)
        for (int r = 0; r < count; r++) {
            float value;
            memcpy(&value, at + r * column->stride, sizeof value);
            values[r] = value;
        }
    else
        for (int r = 0; r < count; r++) memcpy(&values[r], at + r * column->stride, sizeof(double));
}

INLINE void store(const Column *column, ptrdiff_t start, int count, const double *values)
{
    char *at = column->first + start * column->stride;
    if (column->single)
        for (int r = 0; r < count; r++) {
            float value = (float)values[r];
            memcpy(at + r * column->stride, &value, sizeof value);
        }
    else
        for (int r = 0; r < count; r++) memcpy(at + r * column->stride, &values[r], sizeof(double));
}

INLINE void warp(double kind, double unit, int count, double *values)
{
    if (kind == WARP_LOG)
        for (int r = 0; r < count; r++) values[r] = log(values[r] / unit);
    else if (kind == WARP_ASINH)
        for (int r = 0; r < count; r++) values[r] = asinh(values[r] / unit);
}

INLINE void unwarp(double kind, double unit, int count, double *values)
{
    if (kind == WARP_LOG)
        for (int r = 0; r < count; r++) values[r] = exp(values[r]) * unit;
    else if (kind == WARP_ASINH)
        for (int r = 0; r < count; r++) values[r] = sinh(values[r]) * unit;
}

/* What is known against each row of a tile. */
typedef struct {
    int32_t bad_input[TILE], novel[TILE], bad_output[TILE];
} Doubts;

INLINE void read_inputs(const Network *network, const Call *call, ptrdiff_t start, int count,
                        float *features, Doubts *doubts)
{
    double values[TILE];
    for (int c = 0; c < network->n_in; c++, features += TILE) {
        const InputColumn column = network->inputs[c];
        const double gain = 1 / column.scale;
        load(&call->inputs[c], start, count, values);
        for (int r = 0; r < count; r++) {
            doubts->bad_input[r] |= !(fabs(values[r]) <= DBL_MAX);
            doubts->novel[r] |= (values[r] < column.low) | (values[r] > column.high);
        }
        warp(column.warp, column.unit, count, values);
        for (int r = 0; r < count; r++) {
            features[r] = (float)((values[r] - column.shift) * gain);
            doubts->bad_output[r] |= !(fabsf(features[r]) <= FLT_MAX);
        }
        for (int r = count; r % LANES; r++) features[r] = 0;
    }
}

INLINE void write_outputs(const Network *network, const Call *call, ptrdiff_t start, int count,
                          const float *results, Doubts *doubts)
{
    double values[TILE], base[TILE];
    for (int c = 0; c < network->n_out; c++, results += TILE) {
        const OutputColumn column = network->outputs[c];
        const double largest = call->outputs[c].single ? FLT_MAX : DBL_MAX;
        for (int r = 0; r < count; r++) values[r] = results[r] * column.scale + column.shift;
        if (column.base >= 0) {
            load(&call->inputs[(int)column.base], start, count, base);
            warp(column.warp, column.unit, count, base);
            for (int r = 0; r < count; r++) values[r] += base[r];
        }
        unwarp(column.warp, column.unit, count, values);
        if (column.whole != 0)
            for (int r = 0; r < count; r++) values[r] = rint(values[r]);
        for (int r = 0; r < count; r++) doubts->bad_output[r] |= !(fabs(values[r]) <= largest);
        store(&call->outputs[c], start, count, values);
    }
}

/* Runs layers from `in`, writing to `a` and `b` in turn. Returns the one with the result. */
INLINE float *apply_layers(const Layer *layers, int count, float *in, float *a, float *b, int used)
{
    for (int i = 0; i < count; i++) {
        float *out = i % 2 ? b : a;
        apply_layer(&layers[i], in, out, used);
        in = out;
    }
    return in;
}

INLINE void score_with_gate(const Network *network, float *hidden, float *a, float *b, int count,
                            int used, float *scores, Doubts *doubts)
{
    const Layer *critic = network->layers + network->n_body;
    const Layer *whitening = critic + network->n_critic;
    memcpy(scores, apply_layers(critic, network->n_critic, hidden, a, b, used),
           count * sizeof(float));
    apply_layer(whitening, hidden, a, used);
    for (int v = 0; v < used; v++) {
        Floats leverage = {0};
        for (int j = 0; j < whitening->n_out; j++) {
            Floats component = ((const Floats *)a)[j * VECTORS + v];
            leverage += component * component;
        }
        for (int lane = 0, r = v * LANES; lane < LANES && r < count; lane++, r++)
            if (!(leverage[lane] <= 1)) {
                scores[r] += network->gain * logf(leverage[lane]);
                doubts->novel[r] |= leverage[lane] > network->limit;
            }
    }
}

TARGET ptrdiff_t PREDICT(const Network *network, const Call *call)
{
    float *first = call->scratch, *second = first + TILE * network->widest;
    float *results = second + TILE * network->widest;
    ptrdiff_t misses = 0;

    for (ptrdiff_t start = 0; start < call->rows; start += TILE) {
        const int count = call->rows - start < TILE ? (int)(call->rows - start) : TILE;
        const int used = (count + LANES - 1) / LANES, last = network->n_body - 1;
        float *scores = call->scores + start;
        Doubts doubts;
        memset(&doubts, 0, sizeof doubts);

        read_inputs(network, call, start, count, first, &doubts);
        float *hidden = apply_layers(network->layers, last, first, second, first, used);
        apply_layer(&network->layers[last], hidden, results, used);
        write_outputs(network, call, start, count, results, &doubts);
        if (network->n_critic) {
            float *spare = hidden == first ? second : first;
            score_with_gate(network, hidden, spare, results, count, used, scores, &doubts);
        } else {
            memcpy(scores, results + TILE * network->n_out, count * sizeof(float));
        }

        for (int r = 0; r < count; r++) {
            int verdict = scores[r] < call->threshold ? ACCEPTED : UNCERTAIN;
            if (doubts.bad_output[r] | !(fabsf(scores[r]) <= FLT_MAX)) verdict = NOT_FINITE;
            if (doubts.novel[r]) verdict = NOVEL;
            if (doubts.bad_input[r]) verdict = NOT_FINITE;
            call->verdicts[start + r] = (uint8_t)verdict;
            misses += verdict != ACCEPTED;
        }
    }
    return misses;
}
