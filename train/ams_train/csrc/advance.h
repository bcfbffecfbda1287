/* SOAP's steps: forward pass, loss, backward pass and update. The including file defines TARGET,
   LANES and ADVANCE, the name of the entry point. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "descent.h"
#include "product.h"

/* One layer's matrices. `m` counts its inputs plus one for the bias, and `n` its outputs. `left`
   and `right` are Shampoo's factors, and `u` and `v` their eigenbases. */
typedef struct {
    int m, n;
    Matrix weights, gradient, rotated, left, right, u, v;
    Matrix v_transposed, input, slope; /* scratch; the last two have a row for each of the batch */
} Layer;

typedef struct {
    Layer layers[MAX_DEPTH];
    Matrix delta, next_delta, targets, scales, spare;
} Work;

INLINE Floats sqrt_lanes(Floats x)
{
    for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
}

static Matrix next_matrix(float *memory, size_t *used, int rows, int columns)
{
    Matrix taken = {memory ? memory + *used : NULL, pitch(columns)};
    *used += (size_t)rows * taken.pitch;
    return taken;
}

/* Points `work` into the buffers and into `scratch`, and returns the floats of scratch needed. Call
   it with NULL first to learn that size. */
static size_t lay_out(const Descent *d, float *scratch, Work *work)
{
    size_t elementwise = 0, square = 0, used = 0;
    int widest = 0;
    for (int i = 0; i < d->depth; i++) {
        Layer *layer = &work->layers[i];
        const int m = layer->m = d->widths[i] + 1, n = layer->n = d->widths[i + 1];
        layer->gradient = (Matrix){d->gradients + elementwise, pitch(n)};
        layer->rotated = (Matrix){d->rotated + elementwise, pitch(n)};
        layer->weights = next_matrix(d->weights, &elementwise, m, n);
        layer->u = (Matrix){d->bases + square, pitch(m)};
        layer->left = next_matrix(d->factors, &square, m, m);
        layer->v = (Matrix){d->bases + square, pitch(n)};
        layer->right = next_matrix(d->factors, &square, n, n);
        layer->v_transposed = next_matrix(scratch, &used, n, n);
        layer->input = next_matrix(scratch, &used, d->batch, m);
        layer->slope = next_matrix(scratch, &used, d->batch, n);
        widest = m > widest ? m : widest;
        widest = n > widest ? n : widest;
    }
    work->delta = next_matrix(scratch, &used, d->batch, widest);
    work->next_delta = next_matrix(scratch, &used, d->batch, widest);
    work->spare = next_matrix(scratch, &used, widest, widest);
    work->targets = next_matrix(scratch, &used, d->batch, d->widths[d->depth]);
    work->scales = next_matrix(scratch, &used, d->batch, d->widths[d->depth]);
    return used;
}

INLINE void load_batch(const Descent *d, Work *work, const int64_t *order)
{
    const int n_in = d->widths[0], n_out = d->widths[d->depth];
    for (int r = 0; r < d->batch; r++) {
        const float *row = d->table + order[r] * d->columns;
        __builtin_prefetch(d->table + order[(r + 8) % d->batch] * d->columns);
        float *input = (float *)row_of(work->layers[0].input, r);
        memcpy(input, row, n_in * sizeof(float));
        input[n_in] = 1;
        memcpy(row_of(work->targets, r), row + n_in, n_out * sizeof(float));
        if (d->quantile == 0)
            memcpy(row_of(work->scales, r), row + n_in + n_out, n_out * sizeof(float));
    }
}

/* Leaves the network's output in `delta`. */
INLINE void forward(const Descent *d, Work *work)
{
    for (int i = 0; i < d->depth; i++) {
        const Layer *layer = &work->layers[i];
        const Matrix sums = i + 1 < d->depth ? layer->slope : work->delta;
        multiply(sums, 0, plain(layer->input), layer->weights, d->batch, layer->m, layer->n);
        for (int r = 0; r < d->batch && i + 1 < d->depth; r++) {
            Floats *sum = row_of(sums, r), *value = row_of(layer[1].input, r);
            for (int v = 0; v * LANES < layer->n; v++) {
                Floats x = sum[v], share = sigmoid(x);
                value[v] = x * share;
                sum[v] = share + x * share * (1.0f - share);
            }
            ((float *)value)[layer->n] = 1;
        }
    }
}

/* Turns the output into the gradient of the loss. */
INLINE void loss_gradient(const Descent *d, Work *work, int last)
{
    const int n_out = d->widths[d->depth];
    for (int r = 0; r < d->batch; r++) {
        Floats *out = row_of(work->delta, r), *target = row_of(work->targets, r);
        if (d->quantile != 0) {
            for (int v = 0; v * LANES < n_out; v++)
                out[v] = sigmoid(8.0f * (out[v] - target[v])) - d->quantile;
            for (int c = n_out; c % LANES; c++) ((float *)out)[c] = 0;
            continue;
        }
        Floats *scale = row_of(work->scales, r);
        for (int v = 0; v * LANES < n_out; v++) out[v] = (out[v] - target[v]) * scale[v];
        for (int c = 0; last && c < n_out; c++)
            d->worst[r] = fmaxf(c ? d->worst[r] : 0, fabsf(((float *)out)[c]));
        for (int v = 0; v * LANES < n_out; v++) {
            Floats error = clamp(out[v] * (1 / d->knee), 1e6f);
            Floats size = sqrt_lanes(error * error + 1.0f);
            out[v] = error * scale[v] / (size * sqrt_lanes(size));
        }
    }
}

INLINE void backward(const Descent *d, Work *work)
{
    Matrix delta = work->delta, next = work->next_delta;
    for (int i = d->depth - 1;; i--) {
        const Layer *layer = &work->layers[i];
        const int n_in = layer->m - 1;
        multiply(layer->gradient, 0, transposed(layer->input), delta, layer->m, d->batch, layer->n);
        if (i == 0) return;
        transpose(work->spare, layer->weights, n_in, layer->n);
        multiply(next, 0, plain(delta), work->spare, d->batch, layer->n, n_in);
        for (int r = 0; r < d->batch; r++)
            for (int v = 0; v * LANES < n_in; v++)
                row_of(next, r)[v] *= row_of(layer[-1].slope, r)[v];
        Matrix used = delta;
        delta = next;
        next = used;
    }
}

INLINE void update(const Descent *d, Work *work, int step, float rate)
{
    const Matrix spare = work->spare;
    for (const Layer *x = work->layers; x < work->layers + d->depth; x++) {
        if (step % 2 == 0) {
            transpose(spare, x->gradient, x->m, x->n);
            multiply(x->left, d->beta2, plain(x->gradient), spare, x->m, x->n, x->m);
            multiply(x->right, d->beta2, transposed(x->gradient), x->gradient, x->n, x->m, x->n);
        }
        multiply(spare, 0, transposed(x->u), x->gradient, x->m, x->m, x->n);
        multiply(x->rotated, 0, plain(spare), x->v, x->m, x->n, x->n);
    }
    Floats *first = (Floats *)d->first, *second = (Floats *)d->second;
    Floats *change = (Floats *)d->rotated;
    const float beta1 = d->beta1, beta2 = d->beta2;
    for (size_t v = 0; v < d->items / LANES; v++) {
        first[v] += (1 - beta1) * (change[v] - first[v]);
        second[v] = beta2 * second[v] + (1 - beta2) * change[v] * change[v];
        change[v] = -rate * first[v] / (sqrt_lanes(second[v]) + 1e-12f);
    }
    for (const Layer *x = work->layers; x < work->layers + d->depth; x++) {
        multiply(spare, 0, plain(x->u), x->rotated, x->m, x->m, x->n);
        multiply(x->weights, 1, plain(spare), x->v_transposed, x->m, x->n, x->n);
    }
}

TARGET int ADVANCE(const Descent *d)
{
    Work work;
    const size_t bytes = lay_out(d, NULL, &work) * sizeof(float);
    float *scratch = aligned_alloc(64, bytes);
    if (!scratch) return 0;
    lay_out(d, memset(scratch, 0, bytes), &work);
    for (const Layer *x = work.layers; x < work.layers + d->depth; x++)
        transpose(x->v_transposed, x->v, x->n, x->n);
    for (int step = 0; step < d->steps; step++) {
        load_batch(d, &work, d->order + (size_t)step * d->batch);
        forward(d, &work);
        loss_gradient(d, &work, step + 1 == d->steps);
        backward(d, &work);
        update(d, &work, d->first_step + step, d->rates[step]);
    }
    free(scratch);
    return 1;
}
