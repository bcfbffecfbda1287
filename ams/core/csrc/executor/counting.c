#include "executor/counting.h"

#include "base/clock.h"
#include "base/host.h"
#include "uq/confidence.h"

static void count_audits(Counters *counters, const Call *call)
{
    const LoadedModel *model = call->model->model;
    const Schema *schema = call->executor->schema;
    const Batch *batch = call->batches;
    const bool passed = call->judgement.finding == AUDITS_PASS;
    const double rate = accounted_rate(call, call->rate);
    /* The answers that an audit stands for. */
    const double weight = passed ? 1 / rate - 1 : 0;
    for (ptrdiff_t i = 0; i < batch->count; i++)
        if (batch->verdicts[i] == (ACCEPTED | DRAWN))
            count_audit(counters, call->model->tolerance, batch->inputs + i * schema->n_inputs,
                        schema->n_inputs, batch->predicted + i * schema->n_outputs,
                        batch->outputs + i * schema->n_outputs, weight);
    counters->risk = call->model->tolerance->risk;
    counters->audits += call->audits;
    counters->violations += call->violations;
    counters->violation_weight += (double)call->violations * weight;
    if (call->judgement.counted) add_penalties(counters->penalties, call->judgement.counted, rate);
    const bool withdrawn = !passed && model->withdrawn;
    count_checks(counters,
                 (PublicationChecks){model->sequence, call->audits, call->violations, withdrawn});
    if (withdrawn) add_version(&counters->withdrawn, model->version);
}

/* For a call that both the model and the physics worked on. Returns the rows that the physics
   computed. */
static ptrdiff_t count_shared_call(Counters *counters, const Call *call, int64_t total_ns)
{
    int64_t by_verdict[DRAWN] = {0};
    for (ptrdiff_t i = 0; i < call->batches->count; i++)
        by_verdict[call->batches->verdicts[i] % DRAWN]++;
    counters->not_finite += by_verdict[NOT_FINITE];
    counters->novel += by_verdict[NOVEL];
    counters->uncertain += by_verdict[UNCERTAIN];
    if (call->audits) count_audits(counters, call);

    const ptrdiff_t unchecked = call->rows - call->misses - call->audits;
    /* If the audits did not pass, no prediction was given out. */
    const bool passed = call->judgement.finding == AUDITS_PASS;
    *(passed ? &counters->surrogate_rows : &counters->recomputed) += unchecked;
    if (passed)
        count_timing(counters, (double)call->misses, (double)call->audits,
                     SECONDS(call->physics_ns));
    const ptrdiff_t computed = passed ? call->rows - unchecked : call->rows;
    counters->calls++;
    counters->rows += call->rows;
    counters->physics_rows += computed;
    counters->total_seconds += SECONDS(total_ns);
    counters->predict_seconds += SECONDS(call->predict_ns);
    counters->physics_seconds += SECONDS(call->physics_ns);
    return computed;
}

/* Counts a small call that is like the workspace's last, and says whether it could. */
static bool count_without_lock(const Call *call, WholeCalls whole)
{
    Workspace *workspace = call->workspace;
    if (workspace->outcome != call->route.outcome || workspace->skipped != call->route.skipped ||
        (workspace->unlocked_rows_left -= call->rows) < 0 ||
        workspace->unreported.total_ns + whole.total_ns > NANOSECONDS(UNLOCKED_SECONDS))
        return false;
    count_unlocked(workspace->counters, call->route.outcome, whole);
    WholeCalls *sums = &workspace->unreported;
    *sums = (WholeCalls){sums->calls + 1, sums->rows + whole.rows, sums->work_ns + whole.work_ns,
                         sums->total_ns + whole.total_ns};
    return true;
}

void count_call(Call *call)
{
    Executor *executor = call->executor;
    Workspace *workspace = call->workspace;
    const WholeCalls whole = {1, call->rows, call->model ? call->predict_ns : call->physics_ns,
                              (call->ended_ns ?: monotonic_ns()) - call->began_ns};
    /* A call without a model goes to the lock if the overhead controller is waiting for its
       timing. */
    const bool plain = call->route.skipped || !(executor->limits_overhead || call->route.collect);
    if ((call->model ? !call->n_batches && !call->physics_ns : plain) &&
        count_without_lock(call, whole))
        return;

    WITH_CORE_LOCK;
    Counters *counters = &executor->stream->counters;
    ptrdiff_t computed = call->model ? 0 : call->rows;
    if (call->model && call->n_batches) {
        computed = count_shared_call(counters, call, whole.total_ns);
    } else {
        count_whole_calls(counters, call->route.outcome, whole);
        if (call->model)
            counters->physics_seconds += SECONDS(call->physics_ns); /* for other ranks */
    }
    if (call->model) add_version(&counters->models, call->model->model->version);
    if (call->rate)
        counters->max_weight = fmax(counters->max_weight, 1 / accounted_rate(call, call->rate));
    if (call->concurrency > counters->concurrency) counters->concurrency = call->concurrency;
    counters->collect_seconds += SECONDS(call->collect_ns);
    if (call->judgement.finding == AUDITS_ALARM && executor->client)
        client_request_flush(executor->client);

    executor_record_unreported(executor, workspace);
    const Timing timing = {1, (double)call->rows, SECONDS(whole.total_ns), (double)computed,
                           SECONDS(call->physics_ns)};
    if (!call->on_device) /* whose time is not the host's: its work may be queued */
        executor_record_timing(executor, timing, call->route.outcome, call->route.skipped);
    workspace->outcome = call->route.outcome;
    workspace->skipped = call->route.skipped;
    workspace->unlocked_rows_left = call->on_device ? 0 : UNLOCKED_ROWS;
}
