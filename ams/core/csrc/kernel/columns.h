/* Between a caller's columns and a tile's features. All of this is in float64, so that a narrow
   range about a large mean survives. */
#include "dense.h"

#define HALF (LANES / 2)
#define HALVES (TILE / HALF)

typedef double Doubles __attribute__((vector_size(8 * HALF), may_alias));
typedef int64_t Masks __attribute__((vector_size(8 * HALF), may_alias));
typedef uint64_t Words __attribute__((vector_size(8 * HALF), may_alias));
typedef float HalfFloats __attribute__((vector_size(4 * HALF), may_alias));

/* Some rows of a call, and how many vectors of doubles are worked on for them. */
typedef struct {
    ptrdiff_t start;
    int count, halves;
} Span;

/* What is known against each row of a tile. */
typedef struct {
    Masks bad_input[HALVES], novel[HALVES], bad_output[HALVES];
} RowFlags;

INLINE Doubles either(Masks mask, Doubles yes, Doubles no)
{
    return (Doubles)((mask & (Masks)yes) | (~mask & (Masks)no));
}

INLINE Doubles every(double value) { return value - (Doubles){0}; }

INLINE Doubles magnitude(Doubles x) { return (Doubles)((Masks)x & INT64_MAX); }

/* To about 1e-13. It is NaN unless x is positive, finite and normal. */
INLINE Doubles logarithm(Doubles x)
{
    const uint64_t one = 0x3ff0000000000000, root_half = 0x3fe6a09e667f3bcd;
    Words biased = ((Words)x + (one - root_half)) >> 52;
    Doubles mantissa = (Doubles)((Words)x + one - (biased << 52));
    Doubles exponent = (Doubles)(biased | 0x4330000000000000) - (0x1p52 + 1023);
    Doubles s = (mantissa - 1) / (mantissa + 1), square = s * s, sum = every(2.0 / 15);
    for (int odd = 13; odd > 0; odd -= 2) sum = sum * square + 2.0 / odd;
    return either((x >= DBL_MIN) & (x <= DBL_MAX), exponent * M_LN2 + s * sum, every(NAN));
}

/* To about 1e-13, with 0 for results that would be subnormal. */
INLINE Doubles exponential(Doubles x)
{
    const double rounder = 0x1.8p52 + 1023;
    Doubles shifted = x * M_LOG2E + rounder, r = x - (shifted - rounder) * M_LN2, sum = every(1);
    for (int n = 11; n > 0; n--) sum = sum * (r * (1.0 / n)) + 1;
    Doubles result = sum * (Doubles)((Words)shifted << 52);
    return either(x > 709, every(INFINITY), either(x < -708, every(0), result));
}

INLINE Doubles square_root(Doubles x)
{
    for (int i = 0; i < HALF; i++) x[i] = __builtin_sqrt(x[i]);
    return x;
}

INLINE Doubles inverse_sinh(Doubles x)
{
    Doubles root = square_root(x * x + 1);
    Doubles far = (Doubles)((Masks)logarithm(magnitude(x) + root) | ((Masks)x & INT64_MIN));
    return either(magnitude(x) < 1e-4, x - x * x * x * (1.0 / 6), far);
}

INLINE Doubles hyperbolic_sine(Doubles x)
{
    Doubles grown = exponential(x);
    return either(magnitude(x) < 1e-4, x + x * x * x * (1.0 / 6), 0.5 * (grown - 1 / grown));
}

/* These two are not inlined, so that every row is rounded by the same instructions. */
static TARGET __attribute__((noinline)) void transform(double kind, double unit, int halves,
                                                       Doubles *values)
{
    if (kind == TRANSFORM_ROOT) {
        for (int h = 0; h < halves; h++) {
            const Doubles x = values[h]; /* 0 * x keeps minus infinity from passing as zero */
            values[h] = square_root(square_root(either(x < 0, 0 * x, x) + unit));
        }
        return;
    }
    const double gain = 1 / unit;
    for (int h = 0; h < halves; h++)
        values[h] =
            kind == TRANSFORM_LOG ? logarithm(values[h] * gain) : inverse_sinh(values[h] * gain);
}

static TARGET __attribute__((noinline)) void inverse_transform(double kind, double unit, int halves,
                                                               Doubles *values)
{
    if (kind == TRANSFORM_ROOT) {
        for (int h = 0; h < halves; h++)
            values[h] = values[h] * values[h] * values[h] * magnitude(values[h]) - unit;
        return;
    }
    for (int h = 0; h < halves; h++)
        values[h] =
            (kind == TRANSFORM_LOG ? exponential(values[h]) : hyperbolic_sine(values[h])) * unit;
}

/* Lanes beyond the span's rows repeat its first. */
INLINE void load(const Column *column, Span span, Doubles *vectors)
{
    if (span.count == TILE && column->dtype == AMS_DOUBLE && column->stride == sizeof(double)) {
        const char *at = cell(column, span.start);
        for (int h = 0; h < HALVES; h++) {
            memcpy(&vectors[h], at + h * sizeof(Doubles), sizeof(Doubles));
            __builtin_prefetch(at + h * sizeof(Doubles) + 2 * TILE * sizeof(double), 0, 2);
        }
        return;
    }
    const Column copy = *column;
    const Doubles first = every(read_cell(&copy, span.start));
    for (int h = 0; h < span.halves; h++) vectors[h] = first;
    for (int r = 1; r < span.count; r++) ((double *)vectors)[r] = read_cell(&copy, span.start + r);
}

INLINE void store(const Column *column, Span span, const Doubles *vectors)
{
    if (span.count == TILE && column->dtype == AMS_DOUBLE && column->stride == sizeof(double)) {
        char *at = cell(column, span.start);
        for (int h = 0; h < HALVES; h++) {
            memcpy(at + h * sizeof(Doubles), &vectors[h], sizeof(Doubles));
            __builtin_prefetch(at + h * sizeof(Doubles) + 2 * TILE * sizeof(double), 1, 2);
        }
        return;
    }
    const Column copy = *column;
    for (int r = 0; r < span.count; r++)
        write_cell(&copy, span.start + r, ((const double *)vectors)[r]);
}

INLINE void read_inputs(const Network *network, const KernelCall *call, Span span,
                        HalfFloats *features, RowFlags *flags)
{
    Doubles values[HALVES];
    for (int c = 0; c < network->n_in; c++, features += HALVES) {
        const InputColumn column = network->inputs[c];
        const double gain = 1 / column.scale;
        load(&call->inputs[c], span, values);
        for (int h = 0; h < span.halves; h++) {
            flags->bad_input[h] |= ~(magnitude(values[h]) <= DBL_MAX);
            flags->novel[h] |= (values[h] < column.low) | (values[h] > column.high);
        }
        if (column.transform != TRANSFORM_NONE)
            transform(column.transform, column.unit, span.halves, values);
        for (int h = 0; h < span.halves; h++) {
            Doubles scaled = (values[h] - column.shift) * gain;
            flags->bad_output[h] |= ~(magnitude(scaled) <= FLT_MAX);
            features[h] = __builtin_convertvector(scaled, HalfFloats);
        }
    }
}

/* The transformed input that an output column builds on. The column must have a base. */
INLINE void load_base(const OutputColumn *column, const KernelCall *call, Span span, Doubles *base)
{
    load(&call->inputs[(int)column->base], span, base);
    if (column->transform != TRANSFORM_NONE)
        transform(column->transform, column->unit, span.halves, base);
}

INLINE void round_whole(Span span, Doubles *values)
{
    for (int r = 0; r < span.count; r++) ((double *)values)[r] = rint(((double *)values)[r]);
}

/* From the last layer's results for one column to physical values, in place. */
INLINE void decode_doubles(const OutputColumn column, const KernelCall *call, Span span,
                           Doubles *values)
{
    Doubles base[HALVES];
    for (int h = 0; h < span.halves; h++) values[h] = values[h] * column.scale + column.shift;
    if (column.base >= 0) {
        load_base(&column, call, span, base);
        for (int h = 0; h < span.halves; h++) values[h] += base[h];
    }
    if (column.transform != TRANSFORM_NONE)
        inverse_transform(column.transform, column.unit, span.halves, values);
    if (column.is_integer != 0) round_whole(span, values);
}

INLINE void decode(const OutputColumn column, const KernelCall *call, Span span,
                   const HalfFloats *results, Doubles *values)
{
    for (int h = 0; h < span.halves; h++) values[h] = __builtin_convertvector(results[h], Doubles);
    decode_doubles(column, call, span, values);
}

INLINE void write_column(const Column *column, Span span, const Doubles *values, RowFlags *flags)
{
    const double largest = largest_value(column->dtype);
    for (int h = 0; h < span.halves; h++)
        flags->bad_output[h] |= ~(magnitude(values[h]) <= largest);
    store(column, span, values);
}

INLINE void write_outputs(const Network *network, const KernelCall *call, Span span,
                          const HalfFloats *results, RowFlags *flags)
{
    Doubles values[HALVES];
    for (int c = 0; c < network->n_out; c++, results += HALVES) {
        decode(network->outputs[c], call, span, results, values);
        write_column(&call->outputs[c], span, values, flags);
    }
}
