/* The functions of ams.h that take an executor. api.c has the others. */
#include "api.h"
#include "base/clock.h"
#include "creation.h"
#include "execution.h"
#include "jacobian.h"
#include "python.h"

/* An executor's parts: `core` may be NULL, and `python` may be -1. */
typedef struct {
    ExecutorEntry *entry; /* NULL if Python has all executors */
    Executor *core;
    long long python;
} Parts;

static void end_parts(const Parts *parts)
{
    if (parts->entry) end_use(parts->entry);
}

/* Declares `parts` for the rest of the function, or returns an error. */
#define USE_EXECUTOR(handle)                                                \
    REQUIRE_STARTED();                                                      \
    __attribute__((cleanup(end_parts))) Parts parts = {.python = (handle)}; \
    if (library_state == IN_CORE) {                                         \
        if (!(parts.entry = begin_use(handle))) return last_status();       \
        parts.core = parts.entry->core, parts.python = parts.entry->python; \
    }                                                                       \
    __attribute__((unused)) const bool in_python = !parts.entry || parts.python >= 0

int AMSDestroyExecutor(AMSExecutor executor)
{
    USE_EXECUTOR(executor);
    if (parts.entry && !remove_executor(parts.entry))
        return AMS_SUCCESS; /* another thread is at it */
    if (parts.core) executor_close(parts.core, true);
    return in_python ? call_python("destroy_executor", NULL, "(L)", parts.python) : AMS_SUCCESS;
}

static int execute(Request *request)
{
    USE_EXECUTOR(request->executor);
    bool on_device;
    const int status = check_request(request, &on_device);
    /* The other ranks of a balanced call wait for this one. */
    if (status && in_python) call_python("abandon_call", NULL, "(L)", parts.python);
    if (status) return status;
    if (parts.core && !on_device) return execute_in_core(parts.entry, request, monotonic_ns());
    if (!in_python && add_python_executor(parts.entry)) return last_status();
    if (parts.entry) request->executor = parts.entry->python;
    return execute_in_python(request);
}

int AMSCExecute(AMSExecutor executor, DomainCFn physics, void *args, const AMSTensor *ins,
                int n_ins, const AMSTensor *inouts, int n_inouts, const AMSTensor *outs, int n_outs)
{
    return execute(
        &(Request){executor, 1, physics, args, {{ins, inouts, outs}, {n_ins, n_inouts, n_outs}}});
}

int AMSCExecuteGrid(AMSExecutor executor, int row_dims, DomainCFn physics, void *args,
                    const AMSTensor *ins, int n_ins, const AMSTensor *inouts, int n_inouts,
                    const AMSTensor *outs, int n_outs)
{
    return execute(&(Request){
        executor, row_dims, physics, args, {{ins, inouts, outs}, {n_ins, n_inouts, n_outs}}});
}

static int hold(AMSExecutor executor, bool smooth)
{
    USE_EXECUTOR(executor);
    if (!parts.core) return call_python("hold", NULL, "(Li)", parts.python, smooth);
    executor_hold(parts.core, smooth);
    return AMS_SUCCESS;
}

int AMSHold(AMSExecutor executor) { return hold(executor, false); }

int AMSRelease(AMSExecutor executor)
{
    USE_EXECUTOR(executor);
    Result held = {.number = parts.core && executor_release_hold(parts.core)};
    if (!parts.core && call_python("release_hold", &held, "(L)", parts.python))
        return last_status();
    return held.number ? AMS_SUCCESS : fail(AMS_ERROR_INPUT, "this thread has not called AMSHold");
}

int AMSJacobian(AMSExecutor executor, DomainCFn physics, void *args, const AMSTensor *ins,
                int n_ins, const AMSTensor *inouts, int n_inouts, const AMSTensor *outs, int n_outs,
                double *derivatives)
{
    if (hold(executor, true)) return last_status();
    const int status = differentiate(
        &(Request){executor, 1, physics, args, {{ins, inouts, outs}, {n_ins, n_inouts, n_outs}}},
        derivatives);
    return AMSRelease(executor) ?: status;
}

static void add_counters(AMSStats *stats, Executor *executor)
{
    WITHOUT_TRAPS;
    Counters counters = {0};
    executor_counters(executor, &counters);
#define ADD(name) stats->name += counters.name
    ADD(calls), ADD(rows), ADD(surrogate_rows), ADD(physics_rows);
    ADD(no_model), ADD(not_finite), ADD(novel), ADD(uncertain), ADD(recomputed), ADD(bypassed);
    ADD(audits), ADD(violations), ADD(sampled_out), ADD(dropped);
    ADD(physics_seconds), ADD(total_seconds);
    if (counters.models.count > stats->models) stats->models = counters.models.count;
    if (counters.withdrawn.count > stats->withdrawn) stats->withdrawn = counters.withdrawn.count;
    counters_free(&counters);
}

int AMSGetStats(AMSExecutor executor, AMSStats *stats)
{
    REQUIRE(stats);
    *stats = (AMSStats){0};
    USE_EXECUTOR(executor);
    if (in_python && call_python("stats", &(Result){0, stats, sizeof *stats}, "(L)", parts.python))
        return last_status();
    if (parts.core) add_counters(stats, parts.core);
    return AMS_SUCCESS;
}

int AMSGetCounter(AMSExecutor executor, const char *name, double *value)
{
    REQUIRE(value);
    *value = 0;
    REQUIRE(name);
    USE_EXECUTOR(executor);
    WITHOUT_TRAPS;
    Counters counters = {0};
    double in_core;
    if (parts.core) executor_counters(parts.core, &counters);
    const int status = counter_by_name(&counters, name, &in_core);
    counters_free(&counters);
    if (status || (in_python && call_python("counter", &(Result){0, value, sizeof *value}, "(Ls)",
                                            parts.python, name)))
        return last_status();
    *value += in_core;
    return AMS_SUCCESS;
}

int AMSGetDatabaseName(AMSExecutor executor, char *name, size_t size)
{
    REQUIRE(name);
    if (size) *name = 0;
    USE_EXECUTOR(executor);
    return in_python ? call_python("database_name", &(Result){0, name, size}, "(L)", parts.python)
                     : AMS_SUCCESS;
}
