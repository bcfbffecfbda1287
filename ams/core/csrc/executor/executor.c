#include "executor/executor.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/host.h"
#include "base/processor.h"
#include "executor/model_choice.h"
#include "model/shipped.h"

#define REMEMBERED_WORKSPACES 8
#define HINT_SECONDS 10

static Executor *executors;
static uint64_t serials;

/* A thread goes back to the workspace that it used last, which is in its cache. */
static _Thread_local struct {
    uint64_t serial;
    Workspace *workspace;
} last_used[REMEMBERED_WORKSPACES];

static void join_history(Executor *executor)
{
    const bool audits = executor->stated && !executor->closed;
    executor->history =
        audits ? history_join(executor->domain, &executor->settings, executor->stated) : NULL;
}

Executor *executor_open(const ExecutorConfig *config, const Settings *settings)
{
    WITHOUT_TRAPS;
    Tolerance *stated;
    if (!find_instruction_set(settings->kernel) ||
        tolerance_from_environment(config->domain, &stated))
        return NULL;
    LoadedModel *given = config->given;
    if (given && isnan(config->threshold) && isnan(given->threshold)) {
        tolerance_free(stated);
        fail(AMS_ERROR_INPUT, "%s: %s is not calibrated, so give a threshold", config->domain,
             config->given_name);
        return NULL;
    }
    LoadedModel *shipped = config->given_name ? NULL : shipped_model(config->domain, settings);
    const LoadedModel *fixed = given ?: shipped;
    const Tolerance *of_model = fixed && isnan(config->threshold) ? fixed->tolerance : NULL;
    const bool connected = settings_connect(settings);

    Executor *executor = NEW_ALIGNED(Executor);
    executor->references = 1;
    executor->domain = duplicate_text(config->domain);
    executor->settings = settings_copy(settings);
    executor->stated = stated ?: tolerance_copy(config->tolerance ?: of_model);
    executor->raw_threshold = config->threshold;
    executor->correction = config->correction;
    executor->smooth = config->smooth;
    executor->given = model_retain(given);
    executor->shipped = shipped;
    executor->given_name = config->given_name ? duplicate_text(config->given_name) : NULL;
    executor->collects = connected && config->store_data && settings->mode != MODE_FROZEN;
    executor->limits_overhead = config->may_skip && !config->smooth &&
                                settings->mode == MODE_LEARN && executor->stated &&
                                (connected || fixed);
    executor->overhead = overhead_new(config->call_seconds, 0);
    const bool idle =
        executor->stated && !connected && !config->given_name && !shipped && !*variable("AMS_MODE");
    executor->seconds_until_hint = idle ? HINT_SECONDS : INFINITY;
    executor->stream = stream_new();
    if (connected)
        executor->client =
            client_attach(settings, config->domain, executor->stream, &executor->channel);

    WITH_CORE_LOCK;
    join_history(executor);
    executor->serial = ++serials;
    if ((executor->next = executors)) executors->link = &executor->next;
    *(executor->link = &executors) = executor;
    return executor;
}

static int check_fields(const Executor *executor, const Schema *schema)
{
    const Schema *of_model = executor->given ? executor->given->schema : NULL;
    OWNED char *unfit = of_model ? schema_difference(schema, of_model) : NULL;
    if (unfit)
        return fail(AMS_ERROR_INPUT, "the fields do not fit the model %s: %s", executor->given_name,
                    unfit);
    const Schema *known = executor->schema ?: executor->channel ? executor->channel->schema : NULL;
    OWNED char *difference = known ? schema_difference(schema, known) : NULL;
    if (!difference) return 0;
    if (executor->schema)
        return fail(AMS_ERROR_INPUT,
                    "%s as in the first call; use another domain name for other fields",
                    difference);
    return fail(
        AMS_ERROR_INPUT,
        "%s as in the store; use another domain name or another store, or delete the domain with "
        "`ams store remove --domain NAME --all`",
        difference);
}

static char *frame_header(const Executor *executor, const char *schema_json)
{
    Text header = {0};
    append(&header, "{\"domain\": ");
    append_json_string(&header, executor->domain);
    append(&header, ", \"schema\": %s, \"tolerance\": ", schema_json);
    append_tolerance_json(&header, executor->tolerance);
    append(&header, ", \"run\": ");
    append_json_string(&header, executor->settings.run);
    append(&header, "}");
    return header.data;
}

/* Takes over `schema` if it is the first. */
static int bind_schema(Executor *executor, Schema **schema, const char *schema_json)
{
    WITH_CORE_LOCK;
    if (check_fields(executor, *schema)) return last_status();
    if (executor->schema) return 0;
    if (executor->stated && !(executor->tolerance = tolerance_by_column(executor->stated, *schema)))
        return last_status();
    if (executor->limits_overhead)
        executor->overhead.row_seconds =
            smallest_network_seconds(find_instruction_set(executor->settings.kernel),
                                     (*schema)->n_inputs, (*schema)->n_outputs);
    executor->stream->header = frame_header(executor, schema_json);
    executor->schema = *schema;
    *schema = NULL;
    return 0;
}

int executor_bind(Executor *executor, const char *schema_json)
{
    WITHOUT_TRAPS;
    OWNED_JSON *json = json_parse(schema_json, strlen(schema_json));
    Schema *schema = json ? schema_from_json(json) : NULL;
    const bool bound = schema && !bind_schema(executor, &schema, schema_json);
    schema_free(schema);
    return bound ? 0 : name_error(executor->domain);
}

void executor_drop_given_model(Executor *executor)
{
    WITH_CORE_LOCK;
    model_release(executor->given);
    executor->given = NULL;
}

static bool claim(Workspace *workspace)
{
    return !atomic_exchange_explicit(&workspace->busy, true, memory_order_acquire);
}

static Workspace *find_idle_workspace(Executor *executor)
{
    int count = 1;
    for (Workspace *workspace = executor->workspaces; workspace;
         workspace = workspace->next, count++)
        if (claim(workspace)) return workspace;
    WITH_CORE_LOCK;
    Workspace *workspace = NEW_ALIGNED(Workspace);
    workspace->busy = true;
    workspace->stream_epoch = executor->stream->epoch - 1;
    workspace->counters = stream_add_thread_counters(executor->stream);
    workspace->next = executor->workspaces;
    executor->workspaces = workspace;
    if (count > executor->stream->counters.concurrency)
        executor->stream->counters.concurrency = count;
    return workspace;
}

Workspace *executor_take_workspace(Executor *executor)
{
    typeof(*last_used) *last = &last_used[executor->serial % REMEMBERED_WORKSPACES];
    if (last->serial != executor->serial || !claim(last->workspace)) {
        last->workspace = find_idle_workspace(executor);
        last->serial = executor->serial;
    }
    Workspace *workspace = last->workspace;
    if (workspace->stream_epoch != executor->stream->epoch) update_model(executor, workspace);
    return workspace;
}

static void empty_workspace(Workspace *workspace)
{
    workspace_release_buffers(workspace, 0);
    workspace_trim(workspace, true);
    WITH_CORE_LOCK;
    workspace_use_model(workspace, NULL);
}

void executor_return_workspace(Executor *executor, Workspace *workspace)
{
    if (executor->closed) empty_workspace(workspace);
    atomic_store_explicit(&workspace->busy, false, memory_order_release);
}

static void update_flag(atomic_bool *flag, bool value)
{
    if (*flag != value) *flag = value; /* a write would take the cache line from other threads */
}

static void say_how_to_start(Executor *executor)
{
    const Schema *schema = executor->schema;
    executor->seconds_until_hint = INFINITY;
    log_message(
        LOG_WARNING,
        "%s has taken %d s with nothing learning; start the program with `ams run -- COMMAND`%s, "
        "or set AMS_MODE=off to silence this",
        executor->domain, HINT_SECONDS,
        schema && schema->compiled ? "" : " or use `with ams.session():`");
}

void executor_record_timing(Executor *executor, Timing timing, Outcome outcome, bool skipped)
{
    if ((executor->seconds_until_hint -= timing.seconds) <= 0) say_how_to_start(executor);
    OverheadController *overhead = &executor->overhead;
    if (!executor->limits_overhead || executor->closed || outcome == FOR_BYPASSED || !timing.rows)
        return;
    if (skipped)
        overhead_record_skipped(overhead, timing);
    else
        overhead_record(overhead, timing, outcome == BY_SURROGATE);
    update_flag(&executor->in_debt, overhead->debt_seconds > 0);
    update_flag(&executor->cheap, overhead->cheap);
    update_flag(&executor->probing, overhead->probing);
}

static Timing timing_of(WholeCalls calls, Outcome outcome)
{
    const bool physics = outcome != BY_SURROGATE;
    return (Timing){(double)calls.calls, (double)calls.rows, SECONDS(calls.total_ns),
                    physics ? (double)calls.rows : 0, physics ? SECONDS(calls.work_ns) : 0};
}

void executor_record_unreported(Executor *executor, Workspace *workspace)
{
    executor_record_timing(executor, timing_of(workspace->unreported, workspace->outcome),
                           workspace->outcome, workspace->skipped);
    workspace->unreported = (WholeCalls){0};
}

void executor_count_direct_call(Executor *executor, int64_t rows, int64_t nanoseconds, bool skipped)
{
    WITHOUT_TRAPS;
    if (executor->client && !executor->closed) client_ensure_running(executor->client);
    WITH_CORE_LOCK;
    const WholeCalls call = {1, rows, nanoseconds, nanoseconds};
    const Outcome outcome = !skipped          ? FOR_BYPASSED
                            : executor->cheap ? FOR_TOO_CHEAP
                                              : FOR_PASSED_OVER;
    count_whole_calls(&executor->stream->counters, outcome, call);
    executor_record_timing(executor, timing_of(call, outcome), outcome, skipped);
}

void executor_counters(Executor *executor, Counters *counters)
{
    WITHOUT_TRAPS;
    WITH_CORE_LOCK;
    stream_add_counters(executor->stream, counters);
}

void executor_release_buffers(Executor *executor)
{
    for (Workspace *workspace = executor->workspaces; workspace; workspace = workspace->next)
        if (claim(workspace)) {
            workspace_release_buffers(workspace, 0);
            executor_return_workspace(executor, workspace);
        }
}

void executor_close(Executor *executor, bool wait)
{
    WITHOUT_TRAPS;
    lock_core();
    const bool was_open = !atomic_exchange(&executor->closed, true);
    executor->stream->closed = true;
    executor->stream->epoch++;
    executor->in_debt = false;
    executor_drop_holds(executor);
    active_model_release(executor->active);
    model_release(executor->given), model_release(executor->shipped);
    if (executor->history) history_leave(executor->history);
    executor->active = NULL, executor->given = executor->shipped = NULL, executor->history = NULL;
    unlock_core();
    executor_release_buffers(executor);
    if (was_open && executor->client) client_detach(executor->client, wait);
}

Executor *executor_retain(Executor *executor)
{
    WITH_CORE_LOCK;
    executor->references++;
    return executor;
}

void executor_release(Executor *executor)
{
    lock_core();
    const bool last = !--executor->references;
    if (last && (*executor->link = executor->next)) executor->next->link = executor->link;
    unlock_core();
    if (!last) return;
    executor_close(executor, false);
    for (Workspace *next, *workspace = executor->workspaces; workspace; workspace = next) {
        next = workspace->next;
        free(workspace->buffers);
        free(workspace);
    }
    if (executor->client) client_release(executor->client);
    lock_core();
    stream_release(executor->stream);
    unlock_core();
    schema_free(executor->schema);
    tolerance_free(executor->stated);
    tolerance_free(executor->tolerance);
    settings_free(&executor->settings);
    free(executor->domain), free(executor->given_name), free(executor);
}

/* The parent's workspaces are dropped, and not freed: their buffers are the parent's to give
   back. */
void executors_after_fork(void)
{
    for (Executor *executor = executors; executor; executor = executor->next) {
        executor->serial = ++serials;
        executor->workspaces = NULL;
        executor->active = NULL;
        executor->holds = NULL;
        executor->standing_hold = (Hold){0};
        join_history(executor);
        executor->chosen = executor->in_debt = executor->cheap = executor->probing = false;
        executor->overhead =
            overhead_new(executor->overhead.call_seconds, executor->overhead.row_seconds);
        stream_forget_counts(executor->stream);
    }
}
