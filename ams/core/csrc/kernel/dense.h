/* One layer, on a tile or on a single row. The including file also defines DEPTH.

   A row meets the same operations in the same order either way, so its answer does not depend on
   its place in the call. */
#include <math.h>
#include <string.h>

#include "network.h"
#include "vectors.h"

/* Rows go through the network TILE at a time, one in each lane of DEPTH vectors. */
#define TILE (LANES * DEPTH)

/* Near zero the usual formula cancels, so a series takes over. */
INLINE Floats hyperbolic_tangent(Floats x)
{
    Floats square = x * x;
    Floats series = ((square * (-17.0f / 315) + 2.0f / 15) * square - 1.0f / 3) * square + 1.0f;
    return choose(square < 0.03f, x * series, 2.0f / one_plus_decay(2.0f * x) - 1.0f);
}

static TARGET __attribute__((noinline)) Floats activate_rare(const Layer *layer, Floats x)
{
    float p = layer->parameter;
    switch (layer->activation) {
    case SIGMOID: return sigmoid(x);
    case GELU_TANH: return x * sigmoid(1.5957691216f * (x + 0.044715f * x * x * x));
    case GELU:
        for (int i = 0; i < LANES; i++) x[i] = 0.5f * x[i] * erfcf(-0.70710678f * x[i]);
        return x;
    case SOFTPLUS:
        for (int i = 0; i < LANES; i++) x[i] = p * x[i] > 20 ? x[i] : log1pf(expf(p * x[i])) / p;
        return x;
    default:
        for (int i = 0; i < LANES; i++) x[i] = x[i] > 0 ? x[i] : p * expm1f(x[i]);
        return x;
    }
}

/* On the first `used` vectors of `count` groups, which lie `pitch` vectors apart. */
static TARGET __attribute__((noinline)) void activate(const Layer *layer, Floats *values, int count,
                                                      int pitch, int used)
{
#define EACH(expression)                          \
    for (int j = 0; j < count; j++)               \
        for (int v = 0; v < used; v++) {          \
            Floats x = values[j * pitch + v];     \
            values[j * pitch + v] = (expression); \
        }                                         \
    break
    switch (layer->activation) {
    case NONE: break;
    case SILU: EACH(silu(x));
    case LEAKY_RELU: EACH(choose(x < 0.0f, x * layer->parameter, x));
    case TANH: EACH(hyperbolic_tangent(x));
    default: EACH(activate_rare(layer, x));
    }
#undef EACH
}

/* `width` outputs for `depth` vectors of rows, with every sum held in a register. */
INLINE void multiply(const Layer *layer, const float *panel, const Floats *in, Floats *out,
                     const int width, const int depth)
{
    Floats sums[PANEL][DEPTH];
    for (int j = 0; j < width; j++)
        for (int v = 0; v < depth; v++) sums[j][v] = splat(panel[j]);
    for (const Floats *end = in + layer->n_in * DEPTH; in != end; in += DEPTH) {
        panel += PANEL;
        for (int j = 0; j < width; j++)
            for (int v = 0; v < depth; v++) sums[j][v] += panel[j] * in[v];
    }
    for (int j = 0; j < width; j++)
        for (int v = 0; v < depth; v++) out[j * DEPTH + v] = sums[j][v];
}

INLINE void multiply_all(const Layer *layer, const Floats *in, Floats *out, const int depth)
{
    const float *panel = layer->panels;
    int left = layer->n_out;
    for (; left > 4; left -= PANEL, panel += PANEL * (layer->n_in + 1), out += PANEL * DEPTH)
        multiply(layer, panel, in, out, PANEL, depth);
    if (left > 2)
        multiply(layer, panel, in, out, 4, depth);
    else if (left > 0)
        multiply(layer, panel, in, out, 2, depth);
}

/* `in` and `out` are [feature][TILE]; only the first `used` vectors of a feature hold rows. */
static TARGET void apply_to_tile(const Layer *layer, const Floats *in, Floats *out, int used)
{
    if (used == DEPTH) {
        multiply_all(layer, in, out, DEPTH);
        activate(layer, out, 1, 0, layer->n_out * DEPTH);
        return;
    }
    int v = 0;
    for (; DEPTH > 2 && v + 2 <= used; v += 2) multiply_all(layer, in + v, out + v, 2);
    for (; v < used; v++) multiply_all(layer, in + v, out + v, 1);
    activate(layer, out, layer->n_out, DEPTH, used);
}

INLINE void multiply_row(const Floats *weights, int pitch, int n_in, const float *in, Floats *out,
                         const int count)
{
    Floats sums[8];
    for (int v = 0; v < count; v++) sums[v] = weights[v];
    for (int k = 0; k < n_in; k++) {
        weights += pitch;
        for (int v = 0; v < count; v++) sums[v] += weights[v] * in[k];
    }
    for (int v = 0; v < count; v++) out[v] = sums[v];
}

/* `in` and `out` are [feature], and the lanes hold outputs. */
static TARGET void apply_to_row(const Layer *layer, const Floats *in, Floats *out)
{
    const Floats *weights = (const Floats *)layer->lines;
    const int pitch = (int)(padded(layer->n_out, LINE) / LANES);
    const int vectors = (layer->n_out + LANES - 1) / LANES;
    int v = 0;
#define AT_ONCE(count)                       \
    for (; v + count <= vectors; v += count) \
    multiply_row(weights + v, pitch, layer->n_in, (const float *)in, out + v, count)
    AT_ONCE(8);
    AT_ONCE(4);
    AT_ONCE(2);
    AT_ONCE(1);
#undef AT_ONCE
    activate(layer, out, 1, 0, vectors);
}
