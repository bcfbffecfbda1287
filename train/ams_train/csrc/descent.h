/* Some steps of SOAP, as ams_train/steps.py defines them. */
#ifndef AMS_DESCENT_H
#define AMS_DESCENT_H

#include <stddef.h>
#include <stdint.h>

#define MAX_DEPTH 8

/* Every matrix is row by row, and its rows are padded with zeros to this. */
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
    float momentum, memory;
    float knee, quantile; /* the loss is the robust one if the quantile is 0 */
    float *worst;
} Descent;

/* Each returns 0 if it has no memory. */
typedef int Advance(const Descent *);
Advance advance_portable, advance_avx2, advance_avx512;

#endif
