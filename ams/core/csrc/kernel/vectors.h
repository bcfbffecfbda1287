/* Vectors of floats, and SiLU on them. The including file defines TARGET and LANES. */
#ifndef AMS_VECTORS_H
#define AMS_VECTORS_H

#include <stdint.h>
#if LANES > 4
#include <immintrin.h>
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), may_alias));

#define INLINE static inline __attribute__((always_inline)) TARGET

INLINE Floats splat(float value) { return value - (Floats){0}; }

INLINE Floats choose(Ints mask, Floats yes, Floats no)
{
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}

/* NaN stays NaN. */
INLINE Floats clamp(Floats x, float limit)
{
#if LANES == 8
    return _mm256_max_ps(splat(-limit), _mm256_min_ps(splat(limit), x));
#else
    return choose(x > limit, splat(limit), choose(x < -limit, splat(-limit), x));
#endif
}

/* 2^x from 0 to 1, to a relative 8e-8: a minimax polynomial. */
INLINE Floats two_to_fraction(Floats x)
{
    Floats sum = x * 1.87757667e-3f + 8.98934067e-3f;
    sum = sum * x + 5.58263169e-2f;
    sum = sum * x + 0.240153618f;
    sum = sum * x + 0.693153073f;
    return sum * x + 0.999999925f;
}

/* 1 + exp(-x), the denominator of the sigmoid. */
INLINE Floats one_plus_decay(Floats x)
{
    Floats power = x * -1.44269504f;
#if LANES == 16
    Floats fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return 1.0f + _mm512_scalef_ps(two_to_fraction(fraction), power);
#else
    /* Adding this leaves the biased exponent in the low bits. */
    typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
    const float rounder = 12582912.0f + 127;
    power = clamp(power, 100);
    Floats shifted = (power - 0.5f) + rounder;
    return two_to_fraction(power - (shifted - rounder)) * (Floats)((Bits)shifted << 23) + 1.0f;
#endif
}

INLINE Floats sigmoid(Floats x) { return 1.0f / one_plus_decay(x); }

INLINE Floats silu(Floats x) { return x / one_plus_decay(x); }

#endif
