#include "executor/overhead.h"

#include <math.h>

#define MOST_CREDIT_SECONDS (LOSS_SECONDS / LOSS_SHARE)
/* Nothing is decided before this many calls, or three that have this many rows; nor before AMS has
   taken this much time of its own. */
#define LEAST_CALLS 30
#define LEAST_ROWS 1e6
#define LEAST_SECONDS 0.03
#define STORING_SECONDS 2e-7 /* for a row, in the background thread */
/* Beside physics that takes this long for a row and for a call, what looks like a loss is another
   process on the core. */
#define EXPENSIVE_ROW 2e-5
#define EXPENSIVE_CALL 5e-3
#define MEMORY_SECONDS 0.5 /* of the physics, over which its cost is averaged */
#define LOOK_SECONDS 0.02  /* between looks at physics that is too cheap */
/* Of the time with a model, the share that a call may take to time the physics. */
#define FIRST_PROBE_SHARE 0.04
#define PROBE_SHARE 0.002

OverheadController overhead_new(double call_seconds, double row_seconds)
{
    return (OverheadController){.debt_seconds = -MOST_CREDIT_SECONDS,
                                .call_seconds = call_seconds,
                                .row_seconds = row_seconds,
                                .random = unseeded_random()};
}

static void time_physics(OverheadController *controller, Timing timing)
{
    Timing *physics = &controller->physics;
    const double kept = physics->seconds > MEMORY_SECONDS && physics->calls > LEAST_CALLS ? 0.5 : 1;
    physics->calls = kept * physics->calls + timing.calls;
    physics->rows = kept * physics->rows + timing.rows;
    physics->seconds = kept * physics->seconds + timing.physics_seconds;
}

static bool is_cheap(const OverheadController *controller)
{
    const Timing *physics = &controller->physics;
    const double margin =
        (physics->seconds - controller->call_seconds * physics->calls) / physics->rows;
    return margin < EXPENSIVE_ROW && margin < controller->row_seconds;
}

void overhead_record_skipped(OverheadController *controller, Timing timing)
{
    const double rounds = floor(controller->skipped / LEAST_CALLS);
    controller->debt_seconds -= timing.seconds;
    controller->skipped += timing.calls;
    time_physics(controller, timing);
    if (!controller->cheap && floor(controller->skipped / LEAST_CALLS) > rounds)
        controller->cheap = is_cheap(controller); /* the first calls may have misled */
}

/* A few rows cost more each than many, so only a whole call shows what a model saves. */
static bool is_probe_due(OverheadController *controller, Timing timing)
{
    const Timing *physics = &controller->physics;
    const double rows = timing.rows / timing.calls,
                 unprobed = controller->unprobed_seconds += timing.seconds;
    if (physics->calls) return rows * physics->seconds / physics->rows < PROBE_SHARE * unprobed;
    const double affordable =
        fmax(10 * timing.seconds / timing.calls, FIRST_PROBE_SHARE * unprobed);
    return rows * timing.physics_seconds < timing.physics_rows * affordable;
}

static void settle_debt(OverheadController *controller, Timing timing, double overhead,
                        bool with_model)
{
    const Timing *physics = &controller->physics;
    const double row_cost = physics->seconds / physics->rows;
    controller->cheap = is_cheap(controller);
    if (row_cost > EXPENSIVE_ROW && physics->seconds > EXPENSIVE_CALL * physics->calls) {
        controller->debt_seconds = -MOST_CREDIT_SECONDS;
        return;
    }
    const double saved = with_model ? fmax(0, timing.rows * row_cost - timing.physics_seconds) : 0;
    /* Unevenly, or a program that alternates between two kinds of call could show just one. */
    const double jitter = 0.5 + random_uniform(&controller->random);
    const double loss = (overhead - saved - timing.physics_seconds * LOSS_SHARE) * jitter;
    const double debt = fmax(-MOST_CREDIT_SECONDS, controller->debt_seconds + loss / LOSS_SHARE);
    controller->debt_seconds = controller->cheap ? LOOK_SECONDS : debt;
}

void overhead_record(OverheadController *controller, Timing timing, bool with_model)
{
    controller->calls += timing.calls;
    controller->rows += timing.rows;
    controller->skipped = 0;
    if (!with_model) {
        controller->probing = false;
        time_physics(controller, timing);
    }
    const double overhead =
        timing.seconds - timing.physics_seconds + timing.physics_rows * STORING_SECONDS;
    controller->overhead_seconds += overhead;
    const bool early =
        controller->calls < LEAST_CALLS && (controller->calls < 3 || controller->rows < LEAST_ROWS);
    if (early || controller->overhead_seconds < LEAST_SECONDS) return;

    if (with_model && is_probe_due(controller, timing)) {
        controller->probing = true;
        controller->unprobed_seconds = 0;
        if (!controller->physics
                 .calls) /* for all that is known, the model has saved nothing so far */
            controller->debt_seconds =
                fmin(0, controller->debt_seconds + controller->overhead_seconds / LOSS_SHARE);
    } else if (controller->physics.calls) {
        settle_debt(controller, timing, overhead, with_model);
    }
}
