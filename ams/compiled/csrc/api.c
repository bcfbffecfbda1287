/* The functions of ams.h. Each checks its pointers and hands over to bridge.py. */
#include <stdio.h>
#include <string.h>

#include "library.h"

static _Thread_local char last_error[MESSAGE_BYTES];
static _Thread_local unsigned failures;

int fail(int status, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(last_error, sizeof last_error, format, values);
    va_end(values);
    failures++;
    return status;
}

static int not_started(void)
{
    return fail(AMS_ERROR_INPUT, "call AMSInit first, and check that it returns 0");
}

static int call(const char *name, Result *result, const char *format, ...)
{
    const Engine *engine = loaded_engine();
    if (!engine) return not_started();
    char message[MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    int status = engine->call(name, result, format, values, message);
    va_end(values);
    return status ? fail(status, "%s", message) : AMS_SUCCESS;
}

const char *AMSGetLastError(void)
{
    return last_error;
}

int AMSInit(void)
{
    int status = load_engine();
    return status ? status : call("init", NULL, "()");
}

int AMSFinalize(void)
{
    return loaded_engine() ? call("finalize", NULL, "()") : AMS_SUCCESS;
}

int AMSRegisterAbstractModel(const char *domain_name, double threshold, const char *surrogate_path,
                             int store_data, AMSCAbstrModel *model)
{
    REQUIRE(model);
    *model = -1;
    REQUIRE(domain_name);
    Result id = {.number = -1};
    int status =
        call("register_model", &id, "(ydyi)", domain_name, threshold, surrogate_path, store_data);
    *model = (int)id.number;
    return status;
}

int AMSSetTolerance(AMSCAbstrModel model, double rtol, double atol, double risk)
{
    return AMSSetTolerances(model, 1, &rtol, &atol, risk);
}

int AMSSetTolerances(AMSCAbstrModel model, int count, const double *rtol, const double *atol,
                     double risk)
{
    if (count < 1) return fail(AMS_ERROR_INPUT, "count must be at least 1, but is %d", count);
    if (!rtol && !atol) return fail(AMS_ERROR_INPUT, "rtol and atol are both null pointers");
    size_t size = (size_t)count * sizeof(double);
    return call("set_tolerance", NULL, "(iy#y#d)", model, rtol, size, atol, size, risk);
}

int AMSQueryModel(const char *domain_name, AMSCAbstrModel *model)
{
    REQUIRE(model);
    *model = -1;
    REQUIRE(domain_name);
    Result id = {.number = -1};
    int status = call("query_model", &id, "(y)", domain_name);
    *model = (int)id.number;
    return status;
}

int AMSCreateExecutor(AMSCAbstrModel model, int process_id, int world_size, AMSExecutor *executor)
{
    REQUIRE(executor);
    Result handle = {.number = -1};
    int status = call("create_executor", &handle, "(iii)", model, process_id, world_size);
    *executor = handle.number;
    return status;
}

int AMSCreateDistributedExecutor(AMSCAbstrModel model, int comm, int process_id, int world_size,
                                 AMSExecPolicy policy, AMSExecutor *executor)
{
    REQUIRE(executor);
    Result handle = {.number = -1};
    int status = call("create_distributed_executor", &handle, "(iiiii)", model, comm, process_id,
                      world_size, (int)policy);
    *executor = handle.number;
    return status;
}

int AMSDestroyExecutor(AMSExecutor executor)
{
    return call("destroy_executor", NULL, "(L)", (long long)executor);
}

int AMSCExecute(AMSExecutor executor, DomainCFn physics, void *args, const AMSTensor *ins,
                int n_ins, const AMSTensor *inouts, int n_inouts, const AMSTensor *outs, int n_outs)
{
    return AMSCExecuteGrid(executor, 1, physics, args, ins, n_ins, inouts, n_inouts, outs, n_outs);
}

int AMSCExecuteGrid(AMSExecutor executor, int row_dims, DomainCFn physics, void *args,
                    const AMSTensor *ins, int n_ins, const AMSTensor *inouts, int n_inouts,
                    const AMSTensor *outs, int n_outs)
{
    const Engine *engine = loaded_engine();
    if (!engine) return not_started();
    Request request = {
        executor, row_dims, physics, args, {ins, inouts, outs}, {n_ins, n_inouts, n_outs},
    };
    int status = check_request(&request);
    if (status) {
        call("abandon_call", NULL, "(L)", (long long)executor);
        return status;
    }
    char message[MESSAGE_BYTES];
    unsigned before = failures;
    if (!(status = engine->execute(&request, message))) return AMS_SUCCESS;
    if (status == AMS_ERROR_PHYSICS && failures != before) { /* which is most likely the cause */
        size_t used = strlen(message);
        snprintf(message + used, sizeof message - used, ", after this error: %.1900s", last_error);
    }
    return fail(status, "%s", message);
}

int AMSGetStats(AMSExecutor executor, AMSStats *stats)
{
    REQUIRE(stats);
    *stats = (AMSStats){0};
    return call("stats", &(Result){0, stats, sizeof *stats}, "(L)", (long long)executor);
}

int AMSConfigureFSDatabase(AMSDBType db_type, const char *path)
{
    if (db_type != AMS_NONE) REQUIRE(path);
    return call("configure_database", NULL, "(iy)", (int)db_type, path ? path : "");
}

int AMSGetDatabaseName(AMSExecutor executor, char *name, size_t size)
{
    REQUIRE(name);
    if (size) *name = 0;
    return call("database_name", &(Result){0, name, size}, "(L)", (long long)executor);
}

int AMSRegisterAllocator(AMSResourceType resource, const char *name, AMSAllocateFn allocate,
                         AMSFreeFn release, void *context, int priority)
{
    typedef unsigned long long Address;
    REQUIRE(name);
    REQUIRE(allocate);
    return call("register_allocator", NULL, "(iyKKKi)", (int)resource, name, (Address)allocate,
                (Address)release, (Address)context, priority);
}

int AMSSetAllocator(AMSResourceType resource, const char *name)
{
    REQUIRE(name);
    return call("set_allocator", NULL, "(iy)", (int)resource, name);
}

int AMSGetAllocatorName(AMSResourceType resource, char *name, size_t size)
{
    REQUIRE(name);
    if (size) *name = 0;
    return call("allocator_name", &(Result){0, name, size}, "(i)", (int)resource);
}
