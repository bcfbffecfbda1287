/* The steps of a call, in the order in which they run. Every call takes them, from any language.

   With a model, answers gather in a workspace and reach the caller's arrays only in `scatter`. So
   outputs may alias inputs, a failed audit can be made good, and physics that fails leaves every
   field as it was. */
#include "executor/call.h"

#include "base/clock.h"
#include "base/host.h"
#include "executor/audits.h"
#include "executor/blending.h"
#include "executor/counting.h"

int call_begin(Call *call, bool precomputed)
{
    Executor *executor = call->executor;
    if (executor->closed)
        return fail(AMS_ERROR_INPUT, "%s: the executor is closed", executor->domain);
    if (executor->client) client_ensure_running(executor->client);
    call->workspace = executor_take_workspace(executor);
    if ((executor->smooth || executor->holds) && hold_begin_call(call))
        return executor_return_workspace(executor, call->workspace), last_status();
    ActiveModel *model = call->workspace->model;
    call->route = choose_route((Situation){
        .has_model = model && !model->model->withdrawn,
        .collects = executor->collects,
        .foreign = executor->foreign,
        .precomputed = precomputed,
        .in_debt = executor->in_debt,
        .cheap = executor->cheap,
        .probing = executor->probing,
    });
    call->model = call->route.outcome == BY_SURROGATE ? model : NULL;
    return 0;
}

void call_use_model(Call *call, ActiveModel *model)
{
    if (model == call->model) return;
    call->model = model, call->held = false;
    call->route.outcome = model ? BY_SURROGATE : FOR_NO_MODEL;
    WITH_CORE_LOCK;
    workspace_use_model(call->workspace, model);
    call->workspace->stream_epoch--; /* the next call chooses afresh */
}

/* The user's code runs with the host's floating-point traps, and keeps the flags that it raises. */
#define AS_THE_HOST(call, expression)       \
    ({                                      \
        restore_traps((call)->host_floats); \
        const int status_ = (expression);   \
        (call)->host_floats = mask_traps(); \
        status_;                            \
    })

static int pack_batch(Call *call, BatchKind kind)
{
    if (call->n_batches != (kind == OTHER_ROWS))
        return fail(AMS_ERROR_INPUT, "the steps are out of order");
    Batch *batch = &call->batches[call->n_batches];
    *batch = (Batch){.kind = kind};
    if ((kind != ALL_ROWS || call->route.collect) && call->ops->pack(call, batch))
        return last_status();
    call->n_batches += batch->count || kind == ALL_ROWS;
    return 0;
}

static int compute_batch(Call *call, Batch *batch)
{
    Channel *channel = call->route.skipped ? NULL : call->executor->channel;
    if (channel) call->concurrency = ++channel->calls_in_physics;
    const int status = AS_THE_HOST(call, call->ops->run_physics(call, batch));
    if (channel) channel->calls_in_physics--;
    return status ?: batch->outputs ? call->ops->fetch_results(call, batch) : 0;
}

/* Copies the threshold and the exclusion zones, if they have changed. */
static int update_gate(Call *call)
{
    Workspace *workspace = call->workspace;
    const ActiveModel *model = call->model;
    if (workspace->has_gate &&
        (!model->history || workspace->history_epoch == model->history->epoch))
        return 0;
    WITH_CORE_LOCK;
    workspace_end_lease(workspace);
    const Adaptation *adaptation = model->adaptation;
    workspace->threshold = adaptation ? adaptation->controller.threshold : model->fixed_threshold;
    if ((workspace->n_boxes = adaptation ? zones_count(adaptation->zones) : 0)) {
        const size_t bytes =
            2 * sizeof(double) * (size_t)(workspace->n_boxes * adaptation->n_inputs);
        double *boxes = workspace_scratch(workspace, SCRATCH_BOXES, bytes);
        if (!boxes) return last_status();
        zones_copy_boxes(adaptation->zones, boxes);
    }
    workspace->history_epoch = model->history ? model->history->epoch : 0;
    workspace->has_gate = true;
    return 0;
}

/* 1. Run the model and its gate on every row, and refuse the rows in exclusion zones. */
static int predict(Call *call)
{
    const Workspace *workspace = call->workspace;
    if (!call->held && update_gate(call)) return last_status();
    call->threshold = workspace->threshold;
    if (call->ops->predict(call)) return last_status();
    if (!workspace->n_boxes) return 0;
    return call->ops->exclude(call, workspace->scratch[SCRATCH_BOXES].memory, workspace->n_boxes);
}

/* 2. Let the user's hook restore invariants in the accepted rows, before the audits see them. */
static int correct(Call *call)
{
    const bool wanted = call->corrects && call->misses < call->rows;
    return wanted ? AS_THE_HOST(call, call->ops->correct(call)) : 0;
}

/* 3. Draw rows at random, whatever the gate said. Those that it accepted are the audits. */
static int draw_audits(Call *call)
{
    if (!call->model->tolerance) return 0;
    const double rate = call->rate = choose_audit_rate(call);
    Random *random = &call->workspace->lease.random;
    ptrdiff_t row = next_drawn_row(random, rate, 0, call->rows);
    if (row == call->rows) return 0;
    ptrdiff_t *drawn =
        workspace_scratch(call->workspace, SCRATCH_DRAWN, sizeof row * (size_t)(call->rows - row));
    if (!drawn) return last_status();
    for (call->drawn = 0; row < call->rows; row = next_drawn_row(random, rate, row + 1, call->rows))
        drawn[call->drawn++] = row;
    return call->ops->mark_drawn(call, drawn, call->drawn);
}

/* 4. Gather the misses and the audits, if there are any, into one batch. */
static int pack(Call *call)
{
    return call->misses || call->drawn ? pack_batch(call, WANTED_ROWS) : 0;
}

/* 5. The one callback of an ordinary call. */
static int run_physics(Call *call)
{
    return call->n_batches ? compute_batch(call, call->batches) : 0;
}

/* 6. Compare the predictions with the physics. If the audits do not pass, the physics finishes the
   call. Then the threshold, the exclusion zones and the neighbours learn from these rows. */
static int judge_audits(Call *call)
{
    if (!call->n_batches || !call->model->tolerance) return 0;
    judge_first_batch(call);
    if (call->judgement.finding != AUDITS_PASS) {
        if (pack_batch(call, OTHER_ROWS)) return last_status();
        if (call->n_batches == 2 && compute_batch(call, &call->batches[1])) return last_status();
    }
    const int status = call->model->adaptation ? adapt_to_batches(call) : 0;
    if (call->held && call->judgement.finding != AUDITS_PASS) hold_note_failure(call);
    return status;
}

/* 7. With balancing, compute for the ranks that still have rows. */
static int help_team(Call *call)
{
    return call->ops->help_other_ranks ? AS_THE_HOST(call, call->ops->help_other_ranks(call)) : 0;
}

/* 8. Put the physics' rows among the predictions, and hand all of them to the caller. A smooth
   call first blends them with their predictions. */
static int scatter(Call *call)
{
    const bool blends =
        call->smooth && call->model && call->n_batches && call->judgement.finding == AUDITS_PASS;
    return (blends ? blend_first_batch(call) : 0) ?: call->ops->scatter(call);
}

/* 9. Keep every row that the physics computed, with why it did and at what odds. */
static int collect(Call *call)
{
    if (!call->route.collect || !call->n_batches) return 0;
    const bool whole_call = !call->model || call->judgement.finding != AUDITS_PASS;
    const int64_t began = wall_clock_ns() - (monotonic_ns() - call->began_ns);
    for (const Batch *batch = call->batches; batch < call->batches + call->n_batches; batch++) {
        if (!batch->provenance) continue;
        for (ptrdiff_t i = 0; i < batch->count; i++) {
            const int verdict = batch->kind == WANTED_ROWS ? batch->verdicts[i]
                                : call->model              ? FAILED_AUDIT
                                                           : NO_MODEL;
            batch->provenance[i] = (Provenance){
                .call = began,
                .model = call->model ? call->model->model->version : 0,
                .probability = !whole_call && verdict == (ACCEPTED | DRAWN) ? (float)call->rate : 1,
                .reason = (uint8_t)(batch->kind == WANTED_ROWS ? verdict & ~DRAWN : verdict),
                .drawn = whole_call || verdict & DRAWN,
            };
        }
        if (call->ops->keep_rows(call, batch)) return last_status();
    }
    return 0;
}

/* Without a model, the physics works on the caller's own arrays. */
static int physics_alone(Call *call)
{
    if (pack_batch(call, ALL_ROWS) || compute_batch(call, call->batches)) return last_status();
    return collect(call) ?: scatter(call);
}

#define STEP(name) {#name, name}
const Step STEPS_WITH_MODEL[] = {
    STEP(predict),      STEP(correct),   STEP(draw_audits), STEP(pack),    STEP(run_physics),
    STEP(judge_audits), STEP(help_team), STEP(scatter),     STEP(collect), {0},
};
const Step STEPS_WITHOUT_MODEL[] = {STEP(physics_alone), {0}};

int call_reserve_batch(Call *call, Batch *batch, ptrdiff_t count)
{
    const Schema *schema = call->executor->schema;
    const bool compared = call->model && call->model->tolerance, kept = call->route.collect;
    const size_t rows = (size_t)count, matrices = compared || kept || (call->smooth && call->model)
                                                      ? rows * sizeof(double)
                                                      : 0;
    const size_t inputs = matrices * (size_t)schema->n_inputs,
                 outputs = matrices * (size_t)schema->n_outputs;
    const size_t sizes[] = {inputs,
                            outputs,
                            compared ? outputs : 0,
                            call->model && call->model->adaptation ? rows * sizeof(float) : 0,
                            kept ? rows * sizeof(Provenance) : 0,
                            call->model ? rows : 0};
    size_t total = 0;
    for (int i = 0; i < COUNT_OF(sizes); i++) total += sizes[i];
    char *next =
        workspace_scratch(call->workspace, SCRATCH_BATCH + (batch->kind == OTHER_ROWS), total);
    if (!next) return last_status();
    void *parts[COUNT_OF(sizes)];
    for (int i = 0; i < COUNT_OF(sizes); next += sizes[i++]) parts[i] = sizes[i] ? next : NULL;
    *batch = (Batch){batch->kind,
                     count,
                     .inputs = parts[0],
                     .outputs = parts[1],
                     .predicted = parts[2],
                     .scores = parts[3],
                     .provenance = parts[4],
                     .verdicts = parts[5]};
    return 0;
}

void call_store_rows(Call *call, const Rows *rows)
{
    Executor *executor = call->executor;
    if (!executor->client) return;
    const int64_t began = monotonic_ns();
    lock_core();
    const double skipped = executor->overhead.skipped; /* this call stands for those too */
    unlock_core();
    client_add_rows(executor->client, executor->stream, rows, 1 / (1 + skipped));
    call->collect_ns += monotonic_ns() - began;
}

void call_end(Call *call, bool failed)
{
    if (!failed) count_call(call);
    if (call->n_batches && call->batches->count) workspace_trim(call->workspace, false);
    executor_return_workspace(call->executor, call->workspace);
}
