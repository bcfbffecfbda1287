/* Steers the threshold of a model whose score is the log of the error to expect, in tolerances.

   Calibration cannot know the states that a model's own answers lead to, so a rank keeps estimating
   the violation rate as a function of the score. Its evidence is the audits, and the misses, which
   cost nothing more. docs/promise.md states the method. */
#ifndef AMS_THRESHOLD_H
#define AMS_THRESHOLD_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#include "uq/compared.h"

/* The thresholds to choose from: expected errors from 1/128 of the tolerance to twice that. */
#define LEVELS 17
static inline double threshold_level(int level) { return M_LN2 * (level - 14) / 2; }

/* No score is as low as this. It is the threshold of a model that calibration could not vouch
   for. */
#define ACCEPT_NOTHING (-20.0)

/* Keeps the evidence on a domain's models. Bin i has the scores below level i, and the last bin
   those above all levels. */
typedef struct {
    double threshold;
    double rows[LEVELS + 1], checked[LEVELS + 1], violated[LEVELS + 1];
    double risk, aim;
    double calibrated; /* the threshold does not fall below this until rows refute it */
    double loosest;    /* for this kind of model */
    double limit;      /* which rises slowly after an alarm */
    /* Calibration stands until more rows violate below its threshold than are forgiven. */
    double forgiven, forgiven_rate;
} ThresholdController;

ThresholdController threshold_new(double risk);

/* Goes on with another model. Each of the orchestrator's `tightenings` halves the aim. */
void threshold_begin_model(ThresholdController *controller, double calibrated, int tightenings,
                           bool ensemble);

/* Adds evidence. `escalation` is above 1 while the run has too many violations. */
void threshold_update(ThresholdController *controller, const ComparedRow *rows, ptrdiff_t count,
                      double escalation);

/* The audits have raised an alarm, so the evidence was wrong or has gone stale. */
void threshold_tighten(ThresholdController *controller);

/* Each bin's violation rate, from its counts and a prior that the bin above it gives. */
void violation_rates(const double checked[LEVELS + 1], const double violated[LEVELS + 1],
                     double risk, double rates[LEVELS + 1]);

/* Whether even the tenth of a call's rows with the lowest scores mostly violate. A model that fails
   on fewer of them may be sound outside some exclusion zones. */
bool fails_at_its_tightest(const ComparedRow *rows, ptrdiff_t count, double risk);

#endif
