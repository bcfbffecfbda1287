/* What a rank learns from its own misses and audits, without waiting for a trainer: the threshold,
   the exclusion zones and the latest exact rows. All three outlast a model. */
#ifndef AMS_ADAPTATION_H
#define AMS_ADAPTATION_H

#include "model/model.h"
#include "uq/threshold.h"
#include "uq/zones.h"

/* Guarded by the core's lock. */
typedef struct Adaptation {
    struct Adaptation *next;
    ThresholdController controller;
    ExclusionZones *zones;
    uint64_t model_serial, model_identity; /* of the latest model, or 0 */

    /* A ring of the rows that the physics has computed, which a new ensemble corrects itself by. */
    int n_inputs, n_outputs, capacity, count;
    int64_t total; /* the rows ever added; the latest is at (total - 1) % capacity */
    double *inputs, *outputs;
} Adaptation;

Adaptation *adaptation_new(double risk, int n_inputs, int n_outputs);
void adaptation_free(Adaptation *adaptation); /* and those after it */

/* Starts from the model's calibration and counterexamples, and gives it the exact rows. */
void adaptation_begin_model(Adaptation *adaptation, LoadedModel *model);

/* Adds row-major matrices to the ring. */
void adaptation_add_rows(Adaptation *adaptation, const double *inputs, const double *outputs,
                         ptrdiff_t count);

/* Copies the latest `count` rows of the ring, the oldest first. */
void adaptation_copy_rows(const Adaptation *adaptation, int count, double *inputs, double *outputs);

#endif
