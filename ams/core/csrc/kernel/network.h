/* A model and a call, as the kernel sees them. docs/formats.md defines what is computed. */
#ifndef AMS_NETWORK_H
#define AMS_NETWORK_H

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "data/rows.h"

/* No instruction set has more rows in a tile, or more floats in a vector. */
#define MAX_TILE 64
#define LINE 16
/* On a tile, this many outputs of a layer are computed together. */
#define PANEL 6
#define MAX_LAWS 32
/* The range of errors that a score stands for, in tolerances. It keeps the log finite. */
#define LEAST_ERROR 1e-4
#define MOST_ERROR 1e30
#define MAX_NEIGHBOURS (1 << 16)
#define MAX_STENCIL 32

/* These two enums repeat ams/model/network.py. */
enum { NONE, SILU, LEAKY_RELU, TANH, SIGMOID, GELU, GELU_TANH, SOFTPLUS, ELU };
enum { TRANSFORM_NONE, TRANSFORM_LOG, TRANSFORM_ASINH, TRANSFORM_ROOT };

typedef struct {
    int n_in, n_out, activation;
    float parameter;
    float *panels; /* for each panel: PANEL biases, then PANEL weights for each input */
    float *lines;  /* for single rows: the biases, then each input's weights, padded to LINE */
} Layer;

typedef struct {
    double transform, unit, shift, scale, low, high;
} InputColumn;

/* The transform of one value, before its shift and scale. columns.h has the vector form. */
static inline double transform_input(const InputColumn *column, double x)
{
    if (column->transform == TRANSFORM_ROOT) return sqrt(sqrt(fmax(x, 0) + column->unit));
    if (column->transform == TRANSFORM_NONE) return x;
    return column->transform == TRANSFORM_LOG ? log(x / column->unit) : asinh(x / column->unit);
}

static inline double untransform_input(const InputColumn *column, double w)
{
    if (column->transform == TRANSFORM_ROOT) return w * w * w * fabs(w) - column->unit;
    if (column->transform == TRANSFORM_NONE) return w;
    return column->unit * (column->transform == TRANSFORM_LOG ? exp(w) : sinh(w));
}

typedef struct {
    double transform, unit, shift, scale, base, is_integer;
} OutputColumn;

/* The tolerance of an output column, and the range that its answers are kept in. */
typedef struct {
    double rtol, atol, low, high;
} OutputLimits;

/* The largest error of the members' mean at a row, in tolerances: among the outputs that a residual
   can correct, and among those that the network gives as constants. */
typedef struct {
    float variable, constant;
} RowErrors;

/* A ring of the latest rows that the physics computed. */
typedef struct {
    int capacity, count, next;
    int stencil; /* how many of them correct one row */
    float radius;
    float *features;   /* [capacity + LINE][n_in], as the first layer gets them */
    float *residuals;  /* [capacity + LINE][member][n_out], as the last layer should have added */
    RowErrors *errors; /* [capacity] */
} Neighbours;

typedef struct {
    int n_in, n_out;
    /* `layers` is the body; then the estimator and the whitening, or else the second member. */
    int n_layers, n_body, n_estimator, n_second;
    size_t widest; /* with room for whole panels, padded to LINE */
    Layer *layers;
    InputColumn *inputs;
    OutputColumn *outputs;
    float limit, gain;
    OutputLimits *limits; /* NULL unless there is a second member or a constraint */
    int n_laws;
    double *laws; /* [n_laws][n_out + n_in + 1] */
    Neighbours *neighbours;
} Network;

/* One column of a caller's array. It need not be aligned. */
typedef struct {
    char *first;
    ptrdiff_t stride;
    AMSDType dtype;
} Column;

static inline int dtype_size(AMSDType dtype)
{
    return dtype == AMS_SINGLE || dtype == AMS_INT32 ? 4 : 8;
}

static inline char *cell(const Column *column, ptrdiff_t row)
{
    return column->first + row * column->stride;
}

static inline double read_cell(const Column *column, ptrdiff_t row)
{
#define READ(type) *(type *)memcpy(&(type){0}, cell(column, row), sizeof(type))
    if (column->dtype == AMS_DOUBLE) return READ(double);
    if (column->dtype == AMS_SINGLE) return READ(float);
    return column->dtype == AMS_INT32 ? READ(int32_t) : (double)READ(int64_t);
#undef READ
}

/* The largest magnitude that `write_cell` keeps. */
static inline double largest_value(AMSDType dtype)
{
    if (dtype == AMS_DOUBLE) return DBL_MAX;
    return dtype == AMS_SINGLE ? FLT_MAX : dtype == AMS_INT32 ? INT32_MAX : 0x1p53;
}

static inline void write_cell(const Column *column, ptrdiff_t row, double value)
{
#define WRITE(type, number) memcpy(cell(column, row), &(type){(type)number}, sizeof(type))
    if (column->dtype == AMS_DOUBLE)
        WRITE(double, value);
    else if (column->dtype == AMS_SINGLE)
        WRITE(float, value);
    else if (column->dtype == AMS_INT32)
        WRITE(int32_t, llrint(value));
    else
        WRITE(int64_t, llrint(value));
#undef WRITE
}

typedef struct {
    ptrdiff_t rows;
    const Column *inputs, *outputs;
    double threshold; /* rounded to a float only where that cannot trap */
    uint8_t *verdicts;
    float *scores;
    float *scratch;  /* scratch_bytes(network), aligned to 64 bytes */
    bool smooth;     /* for the kernel of smooth.h */
    double *weights; /* which sets each row's share of the prediction here, unless it is NULL */
} KernelCall;

static inline size_t padded(size_t count, size_t step) { return (count + step - 1) / step * step; }

static inline size_t scratch_bytes(const Network *network)
{
    /* In buffers of floats for the widest layer. `Scratch` in predict.h lays them out. */
    return sizeof(float) * MAX_TILE * (network->limits ? 9 : 3) * network->widest;
}

/* Falls from 1 at t = 0 to 0 at t = 1, with no slope at either end. NaN gives 0. */
static inline double fade_out(double t) { return t <= 0 ? 1 : t < 1 ? 1 - t * t * (3 - 2 * t) : 0; }

/* Each fills in verdicts, scores and outputs, and returns how many rows it did not accept. */
typedef ptrdiff_t Predict(const Network *, const KernelCall *);
Predict predict_portable, predict_avx2, predict_avx512;
Predict predict_smooth_portable, predict_smooth_avx2, predict_smooth_avx512;

/* Each adds a call's rows, whose outputs are the physics', to the network's neighbours. */
typedef void Remember(const Network *, const KernelCall *);
Remember remember_portable, remember_avx2, remember_avx512;

#endif
