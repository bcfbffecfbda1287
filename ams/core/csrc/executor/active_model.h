/* A model as one executor uses it: with its threshold, and with what audits it. */
#ifndef AMS_ACTIVE_MODEL_H
#define AMS_ACTIVE_MODEL_H

#include "uq/history.h"

/* Nothing in it changes but `references`. That, and every function here, needs the core's lock. */
typedef struct {
    int references;
    LoadedModel *model;
    double fixed_threshold; /* unless there is an adaptation */
    Adaptation *adaptation; /* which steers the threshold, or NULL */

    /* Without a tolerance there are no audits, and these three are NULL. */
    Tolerance *tolerance;
    AuditHistory *history;
    ModelRecord *record;
} ActiveModel;

/* `tolerance` is by column; it and `history` may be NULL. Unless `raw_threshold` is NaN, it
   replaces the model's own and is not steered. */
ActiveModel *active_model_new(LoadedModel *model, double raw_threshold, const Tolerance *tolerance,
                              AuditHistory *history);

/* These accept NULL. */
ActiveModel *active_model_retain(ActiveModel *active);
void active_model_release(ActiveModel *active);

/* A new string that says why a published model must not answer calls with these fields and this
   tolerance, or NULL if it may. */
char *model_incompatibility(const LoadedModel *model, const Schema *schema,
                            const Tolerance *tolerance);

#endif
