/* Detects that a model violates more often than calibration aims at, which is half of `risk`.

   For each of a few higher rates there is a CUSUM (Page, 1954) of the audits' log-likelihood ratio.
   A sum never falls below zero, so a good past earns no credit. */
#ifndef AMS_CUSUM_H
#define AMS_CUSUM_H

#include <stdint.h>

#define ALTERNATIVES 3
#define NO_ALARM (-1)

typedef struct {
    int count; /* of distinct alternatives, the mildest first */
    double violation_steps[ALTERNATIVES], pass_steps[ALTERNATIVES], sums[ALTERNATIVES];
    double alarm_level;
} Cusum;

/* `detectors` is how many share the false alarms, such as one on each rank. */
Cusum cusum_new(double risk, int detectors);

/* Adds audits. Returns NO_ALARM, or the fewest of these violations that would have raised the
   alarm. An `escalation` above 1 divides the alarm's level. */
int64_t cusum_update(Cusum *cusum, int64_t audits, int64_t violations, double escalation);

double cusum_highest(const Cusum *cusum);

#endif
