/* Products of small matrices. The including file defines TARGET and LANES. */
#include <stddef.h>

#include "kernel/vectors.h"

/* A left operand, which may be transposed: `down` and `across` are its strides. */
typedef struct {
    const float *first;
    ptrdiff_t down, across;
} LeftOperand;

/* A matrix whose rows are `pitch` floats apart, and start on a vector. */
typedef struct {
    float *first;
    ptrdiff_t pitch;
} Matrix;

static inline LeftOperand plain(Matrix m) { return (LeftOperand){m.first, m.pitch, 1}; }

static inline LeftOperand transposed(Matrix m) { return (LeftOperand){m.first, 1, m.pitch}; }

INLINE Floats *row_of(Matrix m, ptrdiff_t row) { return (Floats *)(m.first + row * m.pitch); }

INLINE void block(Matrix out, float beta, LeftOperand a, Matrix b, int inner, int row, int vector,
                  const int rows, const int vectors)
{
    Floats sums[8][4];
    for (int i = 0; i < rows; i++)
        for (int v = 0; v < vectors; v++) sums[i][v] = splat(0);
    const float *left = a.first + row * a.down;
    for (int k = 0; k < inner; k++, left += a.across)
        for (int i = 0; i < rows; i++)
            for (int v = 0; v < vectors; v++)
                sums[i][v] += left[i * a.down] * row_of(b, k)[vector + v];
    for (int i = 0; i < rows; i++)
        for (int v = 0; v < vectors; v++) {
            Floats *to = &row_of(out, row + i)[vector + v];
            if (beta != 0) sums[i][v] += beta * *to;
            *to = sums[i][v];
        }
}

INLINE void strip(Matrix out, float beta, LeftOperand a, Matrix b, int rows, int inner, int vector,
                  const int height, const int vectors)
{
    int row = 0;
    for (; row + height <= rows; row += height)
        block(out, beta, a, b, inner, row, vector, height, vectors);
    for (; row + 2 <= rows; row += 2) block(out, beta, a, b, inner, row, vector, 2, vectors);
    if (row < rows) block(out, beta, a, b, inner, row, vector, 1, vectors);
}

/* out = beta * out + a b, where `a` is `rows` by `inner`. It fills `columns` up to a vector. */
static TARGET void multiply(Matrix out, float beta, LeftOperand a, Matrix b, int rows, int inner,
                            int columns)
{
    const int vectors = (columns + LANES - 1) / LANES;
    int v = 0;
#if LANES == 16 /* which has twice the registers */
    for (; vectors % 3 && v + 4 <= vectors; v += 4) strip(out, beta, a, b, rows, inner, v, 4, 4);
    for (; v + 3 <= vectors; v += 3) strip(out, beta, a, b, rows, inner, v, 8, 3);
#endif
    for (; v + 2 <= vectors; v += 2) strip(out, beta, a, b, rows, inner, v, LANES == 16 ? 8 : 6, 2);
    if (v < vectors) strip(out, beta, a, b, rows, inner, v, 8, 1);
}

/* `in` is `rows` by `columns`. The padding of `out` becomes zero. */
INLINE void transpose(Matrix out, Matrix in, int rows, int columns)
{
    for (int j = 0; j < columns; j++) {
        row_of(out, j)[(rows - 1) / LANES] = splat(0);
        for (int i = 0; i < rows; i++) out.first[j * out.pitch + i] = in.first[i * in.pitch + j];
    }
}
