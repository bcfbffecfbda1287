#include "executor/differences.h"

#include "base/host.h"
#include "executor/columns.h"

#define WATCHED_VALUES 16384
/* Relative steps. Below the first it is rounding. Above the second, the noise of float32 costs a
   derivative under 1%. */
#define LEAST_STEP 1e-12
#define TINY_STEP 1e-5
#define PROBES_TO_WARN 3

/* The first value that has moved, if all moves are tiny and at least half the values have stayed.
   Otherwise -1. With a single input, a probe moves every value. */
static ptrdiff_t find_probe(const double *before, const double *now, ptrdiff_t count, int n_inputs)
{
    ptrdiff_t first = -1, moved = 0;
    for (ptrdiff_t i = 0; i < count; i++) {
        const double step = fabs(now[i] - before[i]), size = fabs(before[i]);
        if (!(step > LEAST_STEP * size)) continue;
        if (step > TINY_STEP * (size ?: 1)) return -1;
        if (!moved++) first = i;
    }
    return n_inputs == 1 || 2 * moved <= count ? first : -1;
}

int watch_for_differences(Call *call, const Column *inputs)
{
    Executor *executor = call->executor;
    DifferenceWatch *watch = &call->workspace->watch;
    const Schema *schema = executor->schema;
    const ptrdiff_t most = WATCHED_VALUES / schema->n_inputs,
                    rows = call->rows < most ? call->rows : most;
    const ptrdiff_t count = rows * schema->n_inputs;
    double *before =
        workspace_scratch(call->workspace, SCRATCH_WATCHED, 2 * sizeof(double) * (size_t)count);
    if (!before) return last_status();
    double *now = before + count;
    join_columns(now, inputs, schema->n_inputs, NULL, rows);
    const bool comparable = count == watch->values && watch->calls % WATCH_PERIOD != 1;
    if (comparable && watch->step != 0) {
        const double pace = (now[watch->probed] - before[watch->probed]) / watch->step;
        watch->probes += !(pace > 0.1 && pace < 10);
    }
    watch->probed = comparable ? find_probe(before, now, count, schema->n_inputs) : -1;
    watch->step = watch->probed < 0 ? 0 : now[watch->probed] - before[watch->probed];
    watch->values = count;
    memcpy(before, now, sizeof *now * (size_t)count);
    if (watch->probes >= PROBES_TO_WARN && !atomic_exchange(&executor->warned_of_differences, true))
        log_message(
            LOG_WARNING,
            "%s: the caller takes tiny differences of the answers, as an implicit solver does, "
            "and those are noise; %s",
            executor->domain, schema->compiled ? "call AMSSetSmooth" : "pass smooth=True");
    return 0;
}
