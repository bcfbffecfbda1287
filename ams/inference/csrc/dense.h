/* One layer on one tile. The including file defines TARGET, LANES and DEPTH. */
#include <math.h>
#include <string.h>

#include "network.h"

typedef float Floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), may_alias));

#define INLINE static inline __attribute__((always_inline)) TARGET
#define VECTORS (TILE / LANES) /* in one feature of a tile */

INLINE Floats splat(float value) { return value - (Floats){0}; }

INLINE Floats choose(Ints mask, Floats yes, Floats no)
{
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}

/* exp(x) to about one part in 10^7. The argument is clamped so that no result is subnormal,
   which would be slow; NaN stays NaN. */
INLINE Floats exponential(Floats x)
{
    const float rounder = 12582912.0f; /* 1.5 * 2^23: adding it leaves an integer in the low bits */
    x = choose(x > 60.0f, splat(60.0f), x);
    x = choose(x < -60.0f, splat(-60.0f), x);
    Floats shifted = x * 1.44269504f + rounder;
    Floats twos = shifted - rounder;
    Floats r = x - twos * 0.693359375f + twos * 2.12194440e-4f;
    Floats series = r * (1.0f / 720) + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 0.5f;
    series = series * r + 1.0f;
    series = series * r + 1.0f;
    Ints exponent = (((Ints)shifted & 0xff) + 127) & 0xff;
    return series * (Floats)(exponent << 23);
}

INLINE Floats sigmoid(Floats x) { return 1.0f / (1.0f + exponential(-x)); }

/* Near zero the usual formula cancels, so a series takes over. */
INLINE Floats hyperbolic_tangent(Floats x)
{
    Floats square = x * x;
    Floats series = ((square * (-17.0f / 315) + 2.0f / 15) * square - 1.0f / 3) * square + 1.0f;
    return choose(square < 0.03f, x * series, 2.0f * sigmoid(2.0f * x) - 1.0f);
}

static TARGET __attribute__((noinline)) Floats activate_rare(const Layer *layer, Floats x)
{
    float p = layer->parameter;
    switch (layer->activation) {
    case SIGMOID:
        return sigmoid(x);
    case GELU_TANH:
        return x * sigmoid(1.5957691216f * (x + 0.044715f * x * x * x));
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

INLINE void activate(const Layer *layer, Floats *values, int used)
{
#define EACH(expression)                                            \
    for (int j = 0; j < layer->n_out; j++)                          \
        for (int v = 0; v < used; v++) {                            \
            Floats x = values[j * VECTORS + v];                     \
            values[j * VECTORS + v] = (expression);                 \
        }                                                           \
    break
    switch (layer->activation) {
    case NONE: break;
    case SILU: EACH(x / (1.0f + exponential(-x)));
    case LEAKY_RELU: EACH(choose(x < 0.0f, x * layer->parameter, x));
    case TANH: EACH(hyperbolic_tangent(x));
    default: EACH(activate_rare(layer, x));
    }
#undef EACH
}

/* PANEL outputs for `depth` vectors of rows, with every sum held in a register. Each row sees
   the same operations at any depth, so its answer does not depend on its place in the call. */
INLINE void multiply(const float *panel, int n_in, const Floats *in, Floats *out, const int depth)
{
    Floats sums[PANEL][DEPTH];
    for (int j = 0; j < PANEL; j++)
        for (int v = 0; v < depth; v++) sums[j][v] = splat(panel[j]);
    for (int k = 0; k < n_in; k++) {
        panel += PANEL;
        for (int j = 0; j < PANEL; j++)
            for (int v = 0; v < depth; v++) sums[j][v] += panel[j] * in[k * VECTORS + v];
    }
    for (int j = 0; j < PANEL; j++)
        for (int v = 0; v < depth; v++) out[j * VECTORS + v] = sums[j][v];
}

/* `in` and `out` are [feature][TILE]; only the first `used` vectors of a feature hold rows. */
static TARGET void apply_layer(const Layer *layer, const float *in, float *out, int used)
{
    const float *panel = layer->panels;
    for (int j = 0; j < layer->n_out; j += PANEL, panel += PANEL * (layer->n_in + 1)) {
        const Floats *from = (const Floats *)in;
        Floats *to = (Floats *)out + j * VECTORS;
        int v = 0;
        for (; v + DEPTH <= used; v += DEPTH) multiply(panel, layer->n_in, from + v, to + v, DEPTH);
        for (; v < used; v++) multiply(panel, layer->n_in, from + v, to + v, 1);
    }
    activate(layer, (Floats *)out, used);
}
