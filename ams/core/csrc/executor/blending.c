#include "executor/blending.h"

/* The band inside an exclusion zone's edge, as a share of the zone's width. */
#define ZONE_BAND 0.05
/* A blend stays within this share of the tolerance, so it never violates. */
#define MOST_DEVIATION 0.99

/* It is 1 outside all zones, and falls to 0 inside one. */
static double zone_weight(const Workspace *workspace, const double *x, int n_inputs)
{
    double weight = 1;
    const double *low = workspace->scratch[SCRATCH_BOXES].memory;
    for (int z = 0; z < workspace->n_boxes; z++, low += 2 * n_inputs) {
        const double *high = low + n_inputs;
        double depth = INFINITY;
        for (int c = 0; c < n_inputs; c++) {
            const double inside = fmin(x[c] - low[c], high[c] - x[c]), width = high[c] - low[c];
            if (inside < 0) depth = 0;
            if (width > 0 && isfinite(inside))
                depth = fmin(depth, inside / (isfinite(width) ? width : fabs(x[c]) + inside));
        }
        weight *= fade_out(depth / ZONE_BAND);
    }
    return weight;
}

/* Turns a row's prediction into the blend. False if the physics' result is to stay. */
static bool blend_row(const ActiveModel *model, double weight, const double *physics, double *row)
{
    const Network *network = &model->model->network;
    const Tolerance *tolerance = model->tolerance;
    for (int c = 0; weight > 0 && c < network->n_out; c++) {
        if (!isfinite(physics[c])) return false;
        double limit = tolerance ? MOST_DEVIATION *
                                       (tolerance->atol[c] + tolerance->rtol[c] * fabs(physics[c]))
                                 : INFINITY;
        if (network->outputs[c].is_integer != 0) limit = 0;
        row[c] = physics[c] + fmax(-limit, fmin(limit, weight * (row[c] - physics[c])));
    }
    return weight > 0;
}

/* The model runs again on the batch, for the weights. That is little beside its physics. */
int blend_first_batch(Call *call)
{
    const Batch *batch = call->batches;
    LoadedModel *model = call->model->model;
    const size_t count = (size_t)batch->count, n_in = (size_t)model->network.n_in,
                 n_out = (size_t)model->network.n_out;
    float *scratch =
        workspace_scratch(call->workspace, SCRATCH_KERNEL, scratch_bytes(&model->network));
    double *values = workspace_scratch(
        call->workspace, SCRATCH_BLENDED,
        count * (sizeof(double) * (n_out + 1) + sizeof(ptrdiff_t) + sizeof(float) + 1));
    if (!scratch || !values) return last_status();
    double *weights = values + count * n_out;
    ptrdiff_t *rows = (ptrdiff_t *)(weights + count);
    float *scores = (float *)(rows + count);
    OWNED Column *columns = matrix_columns(&model->network, batch->inputs, values);
    model_predict(model,
                  &(KernelCall){batch->count, columns, columns + n_in, call->threshold,
                                (uint8_t *)(scores + count), scores, scratch, true, weights});

    size_t replaced = 0;
    for (size_t i = 0; i < count; i++) {
        const int verdict = batch->verdicts[i] & ~DRAWN;
        const double *answer =
            verdict == ACCEPTED ? batch->predicted + i * n_out : values + i * n_out;
        if (verdict != ACCEPTED &&
            (verdict == NOT_FINITE ||
             !blend_row(call->model,
                        weights[i] *
                            zone_weight(call->workspace, batch->inputs + i * n_in, (int)n_in),
                        batch->outputs + i * n_out, values + i * n_out)))
            continue;
        memmove(values + replaced * n_out, answer, sizeof *values * n_out);
        rows[replaced++] = (ptrdiff_t)i;
    }
    return replaced ? call->ops->replace_results(call, rows, (ptrdiff_t)replaced, values) : 0;
}
