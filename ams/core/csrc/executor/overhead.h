/* Limits overhead: decides whether the surrogate and the collecting pay for themselves.

   After losing t seconds, an executor skips both for t / LOSS_SHARE seconds of physics. Physics
   that is quicker than any network is left alone, but for a look now and then. The caller brings
   the timings. */
#ifndef AMS_OVERHEAD_H
#define AMS_OVERHEAD_H

#include <stdbool.h>

#include "base/random.h"

/* An executor may lose this share of the physics' time, and these seconds at the start. */
#define LOSS_SHARE 0.015
#define LOSS_SECONDS 0.5

/* One or more calls, which took `seconds`. Of those, `physics_seconds` went to `physics_rows`. */
typedef struct {
    double calls, rows, seconds, physics_rows, physics_seconds;
} Timing;

typedef struct {
    double debt_seconds; /* while this is above 0, calls are skipped */
    bool cheap;          /* the physics is quicker than a network */
    bool probing;        /* the next call is to go without a model, to time the physics */
    double skipped;      /* calls since the last that was not */

    double call_seconds,
        row_seconds; /* the least that a call with a model takes, and each of its rows */
    double calls, rows, overhead_seconds, unprobed_seconds;
    Timing physics; /* on whole calls, with a fading memory */
    Random random;
} OverheadController;

OverheadController overhead_new(double call_seconds, double row_seconds);

/* Calls that went straight to the physics because of the debt. */
void overhead_record_skipped(OverheadController *controller, Timing timing);

/* All other calls. */
void overhead_record(OverheadController *controller, Timing timing, bool with_model);

#endif
