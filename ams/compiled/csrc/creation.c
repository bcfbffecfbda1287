#include "creation.h"

#include <stdio.h>
#include <stdlib.h>

#include "allocators.h"
#include "base/host.h"
#include "client/world.h"
#include "log.h"
#include "python.h"

/* What libams adds to a call with a model. */
#define COMPILED_CALL_SECONDS 0.5e-6

typedef unsigned long long Address;

static atomic_bool writes_rank_files;

int forward_allocator(const Allocator *a)
{
    if (!python_is_loaded()) return 0;
    return call_python("register_allocator", NULL, "(iyKKKi)", (int)a->resource, a->name,
                       (Address)a->allocate, (Address)a->release, (Address)a->context, a->priority);
}

int start_python(void)
{
    static atomic_flag forwarded = ATOMIC_FLAG_INIT;
    int status = load_python();
    if (!status && !atomic_flag_test_and_set(&forwarded)) {
        for (const Allocator *each = registered_allocators(); !status && each; each = each->next)
            status = forward_allocator(each);
        for (AMSResourceType resource = AMS_HOST; !status && resource <= AMS_PINNED; resource++)
            if (chosen_allocator(resource))
                status = call_python("set_allocator", NULL, "(iy)", (int)resource,
                                     chosen_allocator(resource));
    }
    return status ?: call_python("init", NULL, "()");
}

void set_writes_rank_files(bool writes) { writes_rank_files = writes; }

int finalize_python(void)
{
    writes_rank_files = false;
    return python_is_loaded() ? call_python("finalize", NULL, "()") : 0;
}

int create_python_executor(AMSCAbstrModel model, Placement p, AMSExecutor *executor)
{
    Result handle = {.number = -1};
    const int status =
        p.distributed
            ? call_python("create_distributed_executor", &handle, "(iiiii)", model, p.comm,
                          p.process_id, p.world_size, (int)p.policy)
            : call_python("create_executor", &handle, "(iii)", model, p.process_id, p.world_size);
    *executor = handle.number;
    return status;
}

int forward_correction(AMSCAbstrModel model, Correction hook)
{
    return call_python("set_correction", NULL, "(iKK)", model, (Address)hook.function,
                       (Address)hook.args);
}

static int create_in_python(const Registration *r, Placement placement, AMSExecutor *executor)
{
    Result model = {.number = -1};
    if (start_python() || call_python("register_model", &model, "(ydyi)", r->domain, r->threshold,
                                      r->path, r->store_data))
        return last_status();
    const Tolerance *t = r->tolerance;
    if (t && call_python("set_tolerance", NULL, "(iy#y#d)", (int)model.number, t->rtol,
                         sizeof(double) * (size_t)t->n_rtol, t->atol,
                         sizeof(double) * (size_t)t->n_atol, t->risk))
        return last_status();
    if (forward_correction((int)model.number, r->correction) ||
        call_python("set_smooth", NULL, "(ii)", (int)model.number, r->smooth) ||
        call_python("set_output_names", NULL, "(iy)", (int)model.number, r->names_json ?: "[]"))
        return last_status();
    return create_python_executor((int)model.number, placement, executor);
}

int add_python_executor(ExecutorEntry *entry)
{
    AMSExecutor made, none = -1;
    if (create_in_python(&entry->registration,
                         (Placement){.process_id = entry->rank, .world_size = entry->ranks}, &made))
        return last_status();
    if (atomic_compare_exchange_strong(&entry->python, &none, made)) return 0;
    /* Another thread was quicker. */
    return call_python("destroy_executor", NULL, "(L)", (long long)made);
}

/* Torch's files are zip archives. A native file begins with the length of its header. */
static bool is_torch_model(const char *path)
{
    char start[4] = "";
    FILE *file = fopen(path, "rbe");
    if (file) (void)!fread(start, 1, sizeof start, file), fclose(file);
    return !memcmp(start, "PK\3\4", sizeof start);
}

/* It also completes the placement. Python explains a communicator that is unusable or does not
   fit. */
static bool needs_python(const Registration *registration, const Settings *settings,
                         Placement *placement)
{
    const bool uses_model = settings->mode == MODE_LEARN || settings->mode == MODE_FROZEN;
    if (writes_rank_files || *variable("AMS_MEMORY_LOG") || !strcmp(settings->kernel, "numpy") ||
        (uses_model && registration->path && is_torch_model(registration->path)))
        return true;
    if (!placement->distributed) return false;
    /* A static program hides its MPI from the library, so the caller's own numbers must do. */
    if (!CAN_LOAD_PYTHON && placement->policy == AMS_UBALANCED && placement->process_id != -1 &&
        placement->world_size != -1)
        return false;
    int rank, size;
    if (placement->policy != AMS_UBALANCED || !linked_communicator(placement->comm, &rank, &size) ||
        (placement->process_id != -1 && placement->process_id != rank) ||
        (placement->world_size != -1 && placement->world_size != size))
        return true;
    placement->process_id = rank, placement->world_size = size;
    return false;
}

static int apply_placement(Settings *settings, Placement placement)
{
    if (placement.process_id != -1) settings->rank = placement.process_id;
    if (placement.world_size != -1)
        settings->ranks = placement.world_size;
    else if (settings->ranks <= settings->rank && settings->rank < INT32_MAX)
        settings->ranks = settings->rank + 1;
    if (settings->rank >= 0 && settings->rank < settings->ranks) return 0;
    return fail(AMS_ERROR_INPUT, "process_id must be from 0 to %lld, but got %d",
                settings->ranks - 1LL, settings->rank);
}

/* The relay finds any other fault in it, and the rank then warns and spools. */
static int check_broker(const char *broker)
{
    if (!*broker || !strncmp(broker, "amqp://", 7) || !strncmp(broker, "amqps://", 8) ||
        file_exists(broker))
        return 0;
    return fail(
        AMS_ERROR_INPUT,
        "AMS_BROKER is neither a URL like amqp[s]://USER:PASSWORD@HOST nor a credentials file");
}

static int create_in_core(ExecutorEntry *entry, Settings *settings, Placement placement)
{
    const Registration *r = &entry->registration;
    if (apply_placement(settings, placement) || !find_instruction_set(settings->kernel) ||
        (settings_connect(settings) && check_broker(settings->broker)))
        return last_status();
    entry->rank = settings->rank, entry->ranks = settings->ranks;
    const bool loads = r->path && (settings->mode == MODE_LEARN || settings->mode == MODE_FROZEN);
    LoadedModel *given = loads ? model_read(r->path, settings->kernel) : NULL;
    if (loads && !given)
        log_message(LOG_ERROR, "%s: cannot load the model %s: %s; the physics answers", r->domain,
                    r->path, last_error());
    const ExecutorConfig config = {r->domain,
                                   r->tolerance,
                                   r->threshold,
                                   given,
                                   r->path,
                                   r->store_data,
                                   .may_skip = true,
                                   .call_seconds = COMPILED_CALL_SECONDS,
                                   .correction = r->correction,
                                   .smooth = r->smooth};
    entry->core = executor_open(&config, settings);
    model_release(given);
    return entry->core ? 0 : last_status();
}

int create_executor(AMSCAbstrModel model, Placement placement, AMSExecutor *executor)
{
    ExecutorEntry entry = {.python = -1};
    if (get_model(model, &entry.registration)) return last_status();
    configure_log();
    Settings settings;
    AMSExecutor in_python = -1;
    int status = settings_from_environment(&settings);
    if (!status)
        status = needs_python(&entry.registration, &settings, &placement)
                     ? create_in_python(&entry.registration, placement, &in_python)
                     : create_in_core(&entry, &settings, placement);
    settings_free(&settings);
    if (status) return registration_free(&entry.registration), status;
    entry.python = in_python;
    *executor = add_executor(&entry);
    return 0;
}
