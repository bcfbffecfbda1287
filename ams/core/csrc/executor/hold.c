#include "executor/hold.h"

#include <stdlib.h>

#include "base/host.h"
#include "executor/call_state.h"

static Hold *own_hold(const Executor *executor)
{
    Hold *hold = executor->holds;
    while (hold && !pthread_equal(hold->thread, pthread_self())) hold = hold->next;
    return hold;
}

static size_t box_bytes(const Hold *hold)
{
    return hold->n_boxes
               ? 2 * sizeof(double) * (size_t)(hold->n_boxes * hold->model->adaptation->n_inputs)
               : 0;
}

static double current_threshold(const ActiveModel *model)
{
    return model->adaptation ? model->adaptation->controller.threshold : model->fixed_threshold;
}

static int current_zones(const ActiveModel *model)
{
    return model->adaptation ? zones_count(model->adaptation->zones) : 0;
}

static void copy_zones(Hold *hold)
{
    if (!(hold->n_boxes = current_zones(hold->model))) return;
    hold->boxes = resize(hold->boxes, box_bytes(hold));
    zones_copy_boxes(hold->model->adaptation->zones, hold->boxes);
}

/* With its gate as it is now. `model` may be NULL. */
static void take_model(Hold *hold, ActiveModel *model)
{
    active_model_retain(model);
    active_model_release(hold->model);
    free(hold->boxes);
    hold->model = model, hold->boxes = NULL, hold->n_boxes = 0;
    if (model) hold->threshold = current_threshold(model), copy_zones(hold);
}

/* The standing hold loosens only to undo a tightening, or for a model that has no calibrated
   threshold. So a sound model gives the same answers in every call. */
static void update_standing_hold(Hold *hold, ActiveModel *latest)
{
    if (hold->model != latest) take_model(hold, latest);
    if (!latest) return;
    const double calibrated =
        latest->fixed_threshold > ACCEPT_NOTHING ? latest->fixed_threshold : INFINITY;
    hold->threshold = fmax(hold->threshold, fmin(current_threshold(latest), calibrated));
    if (current_zones(latest) < hold->n_boxes) copy_zones(hold);
}

static void begin_hold(Hold *hold, Executor *executor, ActiveModel *latest)
{
    hold->has_begun = true;
    take_model(hold, latest);
    if (!executor->smooth || !latest) return;
    Hold *standing = &executor->standing_hold;
    update_standing_hold(standing, latest);
    free(hold->boxes);
    hold->threshold = standing->threshold, hold->n_boxes = standing->n_boxes;
    hold->boxes = hold->n_boxes ? duplicate(standing->boxes, box_bytes(hold)) : NULL;
}

void executor_hold(Executor *executor, bool smooth)
{
    WITH_CORE_LOCK;
    Hold *hold = own_hold(executor);
    if (!hold) {
        hold = NEW(Hold);
        hold->thread = pthread_self();
        Hold *last = executor->holds; /* the oldest stays first, for the threads that have none */
        while (last && last->next) last = last->next;
        if (last)
            last->next = hold;
        else
            executor->holds = hold;
    }
    hold->depth++;
    if (smooth && !hold->smooth_depth) hold->smooth_depth = hold->depth;
}

static void remove_hold(Executor *executor, Hold *hold)
{
    if (executor->holds == hold) executor->holds = hold->next;
    for (Hold *before = executor->holds; before; before = before->next)
        if (before->next == hold) before->next = hold->next;
    take_model(hold, NULL);
    free(hold);
}

bool executor_release_hold(Executor *executor)
{
    WITH_CORE_LOCK;
    Hold *hold = own_hold(executor);
    if (!hold) return false;
    if (hold->smooth_depth == hold->depth) hold->smooth_depth = 0;
    if (!--hold->depth) remove_hold(executor, hold);
    return true;
}

int hold_begin_call(Call *call)
{
    Executor *executor = call->executor;
    Workspace *workspace = call->workspace;
    ActiveModel *latest = workspace->model;
    WITH_CORE_LOCK;
    Hold *hold = own_hold(executor) ?: executor->holds;
    if (executor->closed || !(hold || executor->smooth)) return 0;
    if (!hold)
        update_standing_hold(hold = &executor->standing_hold, latest);
    else if (!hold->has_begun)
        begin_hold(hold, executor, latest);
    else if (!latest && hold->model) /* the orchestrator has withdrawn it */
        take_model(hold, NULL), executor->gate_changes++;

    call->held = true;
    call->smooth = executor->smooth || hold->smooth_depth;
    if (hold->model != latest) {
        workspace_use_model(workspace, hold->model);
        workspace->stream_epoch--; /* the next call chooses afresh */
    }
    workspace->has_gate = false; /* the same for the gate */
    workspace->threshold = hold->threshold;
    if (!(workspace->n_boxes = hold->n_boxes)) return 0;
    double *boxes = workspace_scratch(workspace, SCRATCH_BOXES, box_bytes(hold));
    return boxes ? (memcpy(boxes, hold->boxes, box_bytes(hold)), 0) : last_status();
}

static void tighten(Hold *hold, const ActiveModel *failed)
{
    if (hold->model != failed) return;
    hold->threshold = fmin(hold->threshold, current_threshold(failed));
    copy_zones(hold);
}

void hold_note_failure(const Call *call)
{
    Executor *executor = call->executor;
    WITH_CORE_LOCK;
    executor->gate_changes++;
    tighten(&executor->standing_hold, call->model);
    for (Hold *hold = executor->holds; hold; hold = hold->next)
        if (call->judgement.finding == AUDITS_ALARM && hold->model == call->model)
            take_model(hold, NULL);
        else
            tighten(hold, call->model);
}

void executor_drop_holds(Executor *executor)
{
    take_model(&executor->standing_hold, NULL);
    while (executor->holds) remove_hold(executor, executor->holds);
}
