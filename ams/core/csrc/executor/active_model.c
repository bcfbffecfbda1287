#include "executor/active_model.h"

#include <stdlib.h>

/* An output of whole values is a class, so it keeps the model's own tolerance where that is
   stricter. */
static Tolerance *exact_for_classes(const Tolerance *stated, const LoadedModel *model)
{
    Tolerance *tolerance = tolerance_copy(stated);
    for (int c = 0; model->tolerance && c < tolerance->n_rtol; c++)
        if (model->network.outputs[c].is_integer != 0) {
            tolerance->rtol[c] = fmin(tolerance->rtol[c], model->tolerance->rtol[c]);
            tolerance->atol[c] = fmin(tolerance->atol[c], model->tolerance->atol[c]);
        }
    return tolerance;
}

ActiveModel *active_model_new(LoadedModel *model, double raw_threshold, const Tolerance *tolerance,
                              AuditHistory *history)
{
    ActiveModel *active = NEW(ActiveModel);
    *active =
        (ActiveModel){.references = 1,
                      .model = model_retain(model),
                      .fixed_threshold = isnan(raw_threshold) ? model->threshold : raw_threshold};
    if (!tolerance) return active;
    active->tolerance = exact_for_classes(tolerance, model);
    active->history = history;
    active->record = history_record(history, model->identity);
    if (active->record->withdrawn) model->withdrawn = true;
    if (isnan(raw_threshold) && model_estimates_error(model)) {
        active->adaptation = history_adaptation(history, active->record, model);
        adaptation_begin_model(active->adaptation, model);
        history->epoch++;
    }
    return active;
}

ActiveModel *active_model_retain(ActiveModel *active)
{
    if (active) active->references++;
    return active;
}

void active_model_release(ActiveModel *active)
{
    if (!active || --active->references) return;
    if (active->record) history_release_record(active->history, active->record);
    tolerance_free(active->tolerance);
    model_release(active->model);
    free(active);
}

char *model_incompatibility(const LoadedModel *model, const Schema *schema,
                            const Tolerance *tolerance)
{
    OWNED char *difference = schema_difference(schema, model->schema);
    if (difference) return format_text("it was made for other fields: here %s", difference);
    if (!schema_same_context(schema, model->schema))
        return duplicate_text("it was made with other arguments");
    if (!tolerance) return NULL;
    if (isnan(model->threshold) || !model->tolerance) return duplicate_text("it is not calibrated");
    if (tolerance_covers(model->tolerance, tolerance)) return NULL;
    return duplicate_text("it was calibrated for a looser tolerance");
}
