#include "uq/adaptation.h"

#include <stdlib.h>

Adaptation *adaptation_new(double risk, int n_inputs, int n_outputs)
{
    const Adaptation adaptation = {NULL, threshold_new(risk), zones_new(n_inputs),
                                   .n_inputs = n_inputs, .n_outputs = n_outputs};
    return duplicate(&adaptation, sizeof adaptation);
}

void adaptation_free(Adaptation *adaptation)
{
    if (!adaptation) return;
    adaptation_free(adaptation->next);
    zones_free(adaptation->zones);
    free(adaptation->inputs);
    free(adaptation->outputs);
    free(adaptation);
}

void adaptation_add_rows(Adaptation *a, const double *inputs, const double *outputs,
                         ptrdiff_t count)
{
    for (ptrdiff_t row = count > a->capacity ? count - a->capacity : 0; row < count; row++) {
        const int64_t slot = a->total++ % a->capacity;
        memcpy(a->inputs + slot * a->n_inputs, inputs + row * a->n_inputs, 8 * (size_t)a->n_inputs);
        memcpy(a->outputs + slot * a->n_outputs, outputs + row * a->n_outputs,
               8 * (size_t)a->n_outputs);
        a->count += a->count < a->capacity;
    }
}

void adaptation_copy_rows(const Adaptation *a, int count, double *inputs, double *outputs)
{
    for (int64_t row = 0; row < count; row++) {
        const int64_t slot = (a->total - count + row) % a->capacity;
        memcpy(inputs + row * a->n_inputs, a->inputs + slot * a->n_inputs, 8 * (size_t)a->n_inputs);
        memcpy(outputs + row * a->n_outputs, a->outputs + slot * a->n_outputs,
               8 * (size_t)a->n_outputs);
    }
}

/* Also sizes the ring for the model. */
static void pass_on_rows(Adaptation *a, LoadedModel *model)
{
    const int capacity = model_neighbours(model), count = a->count < capacity ? a->count : capacity;
    const size_t input_bytes = 8 * (size_t)a->n_inputs, output_bytes = 8 * (size_t)a->n_outputs;
    OWNED double *inputs = new_array((size_t)count, input_bytes);
    OWNED double *outputs = new_array((size_t)count, output_bytes);
    adaptation_copy_rows(a, count, inputs, outputs);
    model_remember_rows(model, inputs, outputs, count);
    if (capacity == a->capacity) return;
    a->inputs = resize(a->inputs, (size_t)capacity * input_bytes);
    a->outputs = resize(a->outputs, (size_t)capacity * output_bytes);
    a->capacity = capacity, a->count = 0;
    adaptation_add_rows(a, inputs, outputs, count);
}

void adaptation_begin_model(Adaptation *adaptation, LoadedModel *model)
{
    if (model->serial == adaptation->model_serial) return;
    if (!adaptation->model_serial || model->identity != adaptation->model_identity) {
        threshold_begin_model(&adaptation->controller, model->threshold, model->tightenings,
                              model->network.n_second);
        zones_adopt(adaptation->zones, model->network.inputs, model->counterexamples,
                    model->n_counterexamples);
    }
    adaptation->model_serial = model->serial;
    adaptation->model_identity = model->identity;
    if (model_neighbours(model)) pass_on_rows(adaptation, model);
}
