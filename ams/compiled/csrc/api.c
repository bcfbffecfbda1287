/* The functions of ams.h for the library and its models. executor_api.c and cells.c have the rest.

   They work on the core, and Python is loaded only for an executor or a call that needs it. If the
   program is Python itself, or if AMS_OBJECTS configures the library, bridge.py has all the models
   and executors. */
#include "api.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "allocators.h"
#include "client/world.h"
#include "creation.h"
#include "data/names.h"
#include "executor/process.h"
#include "log.h"
#include "monitors.h"
#include "python.h"

#define MAX_OUTPUT_NAME 80 /* characters, as in ams/data/schema.py */

_Atomic LibraryState library_state;

static void client_started(int rank, int ranks, bool supervised)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;
    (void)supervised; /* a compiled program's signals stay its own */
    if (!atomic_flag_test_and_set(&registered)) atexit(core_deliver);
    if (ranks > 1) check_world(rank, ranks, linked_world_size());
}

const char *AMSGetLastError(void) { return last_error(); }

int AMSInit(void)
{
    core_start(&(Host){write_log, .client_started = client_started, .find_python = find_python,
                       .ignores_python_home = true},
               allocate_buffer, release_buffer);
    Settings settings;
    const int status = settings_from_environment(&settings);
    settings_free(&settings);
    if (status || library_state == IN_CORE) return status;
    const bool in_python =
        library_state == IN_PYTHON || host_runs_python() || *variable("AMS_OBJECTS");
    if (in_python && start_python()) return last_status();
    library_state = in_python ? IN_PYTHON : IN_CORE;
    return AMS_SUCCESS;
}

int AMSFinalize(void)
{
    for (AMSExecutor executor;
         library_state == IN_CORE && (executor = next_executor_or_reset()) >= 0;)
        AMSDestroyExecutor(executor);
    /* A Python host may start the library again by its own AMSInit, and then share its handles. */
    if (!host_runs_python()) library_state = STOPPED;
    return finalize_python();
}

static int check_registration(const char *domain, const char *path)
{
    const char *problem = domain_name_problem(domain);
    if (problem) return fail(AMS_ERROR_INPUT, "a domain name %s, but got '%.60s'", problem, domain);
    struct stat found;
    if (!path || (!stat(path, &found) && S_ISREG(found.st_mode))) return 0;
    return fail(AMS_ERROR_INPUT, "%s: the model %s does not exist, or is not a file", domain, path);
}

int AMSRegisterAbstractModel(const char *domain_name, double threshold, const char *surrogate_path,
                             int store_data, AMSCAbstrModel *model)
{
    REQUIRE(model);
    *model = -1;
    REQUIRE(domain_name);
    REQUIRE_STARTED();
    if (library_state == IN_PYTHON) {
        Result id = {.number = -1};
        const int status = call_python("register_model", &id, "(ydyi)", domain_name, threshold,
                                       surrogate_path, store_data);
        return *model = (int)id.number, status;
    }
    if ((*model = find_model(domain_name)) >= 0) return AMS_SUCCESS;
    char *path = surrogate_path && *surrogate_path ? absolute_path(surrogate_path) : NULL;
    if (check_registration(domain_name, path)) return free(path), last_status();
    *model = add_model(
        (Registration){duplicate_text(domain_name), path, threshold, .store_data = store_data});
    return AMS_SUCCESS;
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
    REQUIRE_STARTED();
    const size_t size = (size_t)count * sizeof(double);
    if (library_state == IN_PYTHON)
        return call_python("set_tolerance", NULL, "(iy#y#d)", model, rtol, size, atol, size, risk);
    const double zero = 0;
    Tolerance *tolerance =
        tolerance_new(rtol ?: &zero, rtol ? count : 1, atol ?: &zero, atol ? count : 1, risk);
    return tolerance ? set_model_tolerance(model, tolerance) : last_status();
}

int AMSSetOutputNames(AMSCAbstrModel model, int count, const char *const *names)
{
    if (count < 1) return fail(AMS_ERROR_INPUT, "count must be at least 1, but is %d", count);
    REQUIRE(names);
    REQUIRE_STARTED();
    for (int i = 0; i < count; i++)
        if (check_label("an output's name", names[i], MAX_OUTPUT_NAME)) return last_status();
    Text json = {0};
    for (int i = 0; i < count; i++)
        append(&json, i ? ", " : "["), append_json_string(&json, names[i]);
    append(&json, "]");
    if (library_state == IN_CORE) return set_model_names(model, json.data, count);
    OWNED char *text = json.data;
    return call_python("set_output_names", NULL, "(iy)", model, text);
}

int AMSSetCorrection(AMSCAbstrModel model, AMSCellFn correct, void *args)
{
    REQUIRE_STARTED();
    return (library_state == IN_CORE ? set_model_correction
                                     : forward_correction)(model, (Correction){correct, args});
}

int AMSSetSmooth(AMSCAbstrModel model, int smooth)
{
    REQUIRE_STARTED();
    return library_state == IN_CORE ? set_model_smooth(model, smooth)
                                    : call_python("set_smooth", NULL, "(ii)", model, smooth);
}

int AMSQueryModel(const char *domain_name, AMSCAbstrModel *model)
{
    REQUIRE(model);
    *model = -1;
    REQUIRE(domain_name);
    REQUIRE_STARTED();
    Result id = {.number = find_model(domain_name)};
    const int status = library_state == IN_PYTHON
                           ? call_python("query_model", &id, "(y)", domain_name)
                           : AMS_SUCCESS;
    return *model = (int)id.number, status;
}

static int create(AMSCAbstrModel model, Placement placement, AMSExecutor *executor)
{
    REQUIRE(executor);
    *executor = -1;
    REQUIRE_STARTED();
    return (library_state == IN_PYTHON ? create_python_executor : create_executor)(model, placement,
                                                                                   executor);
}

int AMSCreateExecutor(AMSCAbstrModel model, int process_id, int world_size, AMSExecutor *executor)
{
    return create(model, (Placement){.process_id = process_id, .world_size = world_size}, executor);
}

int AMSCreateDistributedExecutor(AMSCAbstrModel model, int comm, int process_id, int world_size,
                                 AMSExecPolicy policy, AMSExecutor *executor)
{
    return create(model, (Placement){true, comm, process_id, world_size, policy}, executor);
}

int AMSMonitorStart(const char *tag)
{
    REQUIRE_STARTED();
    return start_timer(tag, library_state == IN_PYTHON);
}

int AMSMonitorStop(const char *tag)
{
    REQUIRE_STARTED();
    return stop_timer(tag, library_state == IN_PYTHON);
}

int AMSMonitorCount(const char *tag, double amount)
{
    REQUIRE_STARTED();
    return add_to_counter(tag, amount, library_state == IN_PYTHON);
}

int AMSConfigureFSDatabase(AMSDBType db_type, const char *path)
{
    if (db_type != AMS_NONE) REQUIRE(path);
    REQUIRE_STARTED();
    if (db_type == AMS_NONE && !python_is_loaded()) return AMS_SUCCESS;
    if ((library_state == IN_CORE && start_python()) ||
        call_python("configure_database", NULL, "(iy)", (int)db_type, path ?: ""))
        return last_status();
    set_writes_rank_files(db_type != AMS_NONE);
    return AMS_SUCCESS;
}

int AMSRegisterAllocator(AMSResourceType resource, const char *name, AMSAllocateFn allocate,
                         AMSFreeFn release, void *context, int priority)
{
    REQUIRE(name);
    REQUIRE(allocate);
    const Allocator allocator = {resource, (char *)name, allocate, release,
                                 context,  priority,     NULL};
    return allocator_register(allocator) ?: forward_allocator(&allocator);
}

int AMSSetAllocator(AMSResourceType resource, const char *name)
{
    REQUIRE(name);
    const int status = allocator_choose(resource, name);
    /* Python may know further names, if the program has registered allocators there. */
    return python_is_loaded() ? call_python("set_allocator", NULL, "(iy)", (int)resource, name)
                              : status;
}

int AMSGetAllocatorName(AMSResourceType resource, char *name, size_t size)
{
    REQUIRE(name);
    if (size) *name = 0;
    if (python_is_loaded())
        return call_python("allocator_name", &(Result){0, name, size}, "(i)", (int)resource);
    const char *found;
    if (allocator_name_in_use(resource, &found)) return last_status();
    if (strlen(found) >= size)
        return fail(AMS_ERROR_INPUT, "the name needs %zu bytes, but size is %zu", strlen(found) + 1,
                    size);
    strcpy(name, found);
    return AMS_SUCCESS;
}
