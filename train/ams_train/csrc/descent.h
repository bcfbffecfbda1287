/* The arguments of a run of SOAP steps, which ams_train/steps.py defines in NumPy. */
#ifndef AMS_DESCENT_H
#define AMS_DESCENT_H

#include <stddef.h>
#include <stdint.h>

#define MAX_DEPTH 8

/* Every matrix is row-major, with its rows zero-padded to this length. */
static inline int pitch(int columns) { return (columns + 15) / 16 * 16; }

typedef struct {
    int depth, widths[MAX_DEPTH + 1], batch;
    size_t items; /* in each of the elementwise buffers */
    float *weights, *first, *second, *gradients, *rotated, *factors, *bases;
    const float *table;
    ptrdiff_t columns;
    const int64_t *order;
    const float *rates;
    int steps, first_step;
    float beta1, beta2;   /* Adam's decay rates */
    float knee, quantile; /* the loss is the robust one if the quantile is 0 */
    float *worst;
} Descent;

/* Each returns 0 if it has no memory. */
typedef int Advance(const Descent *);
Advance advance_portable, advance_avx2, advance_avx512;

#endif
