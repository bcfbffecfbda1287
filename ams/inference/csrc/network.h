/* A model and a call, as the kernel sees them. docs/formats.md defines what is computed. */
#ifndef AMS_NETWORK_H
#define AMS_NETWORK_H

#include <stddef.h>
#include <stdint.h>

/* Rows go through the network TILE at a time, one row in each SIMD lane. */
#define TILE 64
/* Layers are padded to whole panels of PANEL outputs, which are computed together. */
#define PANEL 4

/* These three enums repeat ams.model.network and ams.domain.rows. */
enum { NONE, SILU, LEAKY_RELU, TANH, SIGMOID, GELU, GELU_TANH, SOFTPLUS, ELU };
enum { WARP_NONE, WARP_LOG, WARP_ASINH };
enum { ACCEPTED, NOT_FINITE, NOVEL, UNCERTAIN };

typedef struct {
    int n_in, n_out, activation;
    float parameter;
    float *panels; /* for each panel: PANEL biases, then PANEL weights for each input */
} Layer;

typedef struct {
    double warp, unit, shift, scale, low, high;
} InputColumn;

typedef struct {
    double warp, unit, shift, scale, base, whole;
} OutputColumn;

typedef struct {
    int n_in, n_out;
    int n_body, n_critic; /* `layers` is the body, then the critic and the whitening, if any */
    int widest;           /* padded to whole panels */
    Layer *layers;
    InputColumn *inputs;
    OutputColumn *outputs;
    float limit, gain;
} Network;

/* One column of a caller's array. It need not be aligned. */
typedef struct {
    char *first;
    ptrdiff_t stride;
    int single; /* float32, not float64 */
} Column;

typedef struct {
    ptrdiff_t rows;
    const Column *inputs, *outputs;
    float threshold;
    uint8_t *verdicts;
    float *scores;
    float *scratch; /* scratch_bytes(network), aligned to 64 bytes */
} Call;

static inline size_t scratch_bytes(const Network *network)
{
    return sizeof(float) * TILE * 3 * (size_t)network->widest;
}

/* Each fills in verdicts, scores and outputs, and returns how many rows it did not accept. */
typedef ptrdiff_t Predict(const Network *, const Call *);
Predict predict_portable, predict_avx2, predict_avx512;

#endif
