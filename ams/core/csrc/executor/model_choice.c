#include "executor/model_choice.h"

#include "base/host.h"

/* Whether the store has given the domain to another routine, in this run or before. */
static void check_for_foreign_domain(Executor *executor)
{
    const Schema *stored = executor->channel ? executor->channel->schema : NULL;
    if (!stored) return;
    OWNED char *difference = schema_difference(executor->schema, stored);
    const bool foreign = difference || !schema_same_context(executor->schema, stored);
    if (foreign && !executor->foreign)
        log_message(LOG_WARNING,
                    "%s: the store knows this domain with other arguments, so the physics "
                    "answers; use another domain name or store to learn it with these",
                    executor->domain);
    executor->foreign = foreign;
}

/* A learnt model, if it fits the executor. Otherwise the log says why not. */
static ActiveModel *try_model(Executor *executor, LoadedModel *model)
{
    const Tolerance *tolerance = executor->tolerance;
    const bool shipped = model == executor->shipped;
    OWNED char *name = shipped ? duplicate_text("the model in AMS_MODELS")
                               : format_text("model %u", model->version);
    OWNED char *problem = model_incompatibility(model, executor->schema, tolerance);
    if (problem) {
        log_message(shipped ? LOG_WARNING : LOG_INFO, "%s: not using %s: %s", executor->domain,
                    name, problem);
        return NULL;
    }
    log_message(LOG_INFO, "%s: using %s", executor->domain, name);
    return active_model_new(model, tolerance ? NAN : executor->raw_threshold, tolerance,
                            executor->history);
}

/* The published model if it fits, and otherwise the shipped or the given one. */
static ActiveModel *choose_model(Executor *executor, LoadedModel *published)
{
    /* A given model yields only to models that are calibrated for a stated tolerance. */
    const bool may_replace =
        executor->tolerance || (!isnan(executor->raw_threshold) && !executor->given_name);
    ActiveModel *learnt = published && may_replace ? try_model(executor, published) : NULL;
    if (learnt) return learnt;
    if (executor->active && executor->active->model == (executor->given ?: executor->shipped))
        return active_model_retain(executor->active);
    if (executor->shipped) return try_model(executor, executor->shipped);
    return executor->given ? active_model_new(executor->given, executor->raw_threshold,
                                              executor->tolerance, executor->history)
                           : NULL;
}

void update_model(Executor *executor, Workspace *workspace)
{
    WITH_CORE_LOCK;
    workspace->stream_epoch = executor->stream->epoch;
    if (executor->closed) return workspace_use_model(workspace, NULL);
    check_for_foreign_domain(executor);
    LoadedModel *published = executor->channel ? executor->channel->model : NULL;
    if (!executor->chosen || executor->published_serial != (published ? published->serial : 0)) {
        ActiveModel *old = executor->active;
        executor->active = choose_model(executor, published);
        active_model_release(old);
        executor->published_serial = published ? published->serial : 0;
        executor->chosen = true;
    }
    workspace_use_model(workspace, executor->active);
}
