#include "handles.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/host.h"

#define KEPT_ENTRIES 8

/* Guarded by the core's lock. Both lists are in the order of their handles. */
static Registration *models;
static int n_models, first_model_id;
static ExecutorEntry **entries;
static size_t n_entries;
static AMSExecutor next_handle;

/* Each holds a reference. */
typedef struct {
    ExecutorEntry *entry;
    int uses;
} KeptEntry;

static _Thread_local KeptEntry kept_entries[KEPT_ENTRIES];
static pthread_key_t kept_key;

Registration registration_copy(const Registration *registration)
{
    Registration copy = *registration;
    copy.domain = duplicate_text(copy.domain);
    copy.path = copy.path ? duplicate_text(copy.path) : NULL;
    copy.tolerance = tolerance_copy(copy.tolerance);
    copy.names_json = copy.names_json ? duplicate_text(copy.names_json) : NULL;
    return copy;
}

void registration_free(Registration *registration)
{
    free(registration->domain);
    free(registration->path);
    free(registration->names_json);
    tolerance_free(registration->tolerance);
}

static AMSCAbstrModel find_locked(const char *domain)
{
    for (int i = 0; i < n_models; i++)
        if (!strcmp(models[i].domain, domain)) return first_model_id + i;
    return -1;
}

AMSCAbstrModel find_model(const char *domain)
{
    WITH_CORE_LOCK;
    return find_locked(domain);
}

AMSCAbstrModel add_model(Registration registration)
{
    WITH_CORE_LOCK;
    const AMSCAbstrModel known = find_locked(registration.domain);
    if (known >= 0) return registration_free(&registration), known;
    models = resize(models, sizeof *models * ((size_t)n_models + 1));
    models[n_models] = registration;
    return first_model_id + n_models++;
}

static Registration *model_of(AMSCAbstrModel model)
{
    if (model >= first_model_id && model - first_model_id < n_models)
        return &models[model - first_model_id];
    return fail(AMS_ERROR_INPUT, "%d is not a model; get one from AMSRegisterAbstractModel", model),
           NULL;
}

int get_model(AMSCAbstrModel model, Registration *registration)
{
    WITH_CORE_LOCK;
    const Registration *found = model_of(model);
    if (found) *registration = registration_copy(found);
    return found ? 0 : last_status();
}

int set_model_tolerance(AMSCAbstrModel model, Tolerance *tolerance)
{
    WITH_CORE_LOCK;
    Registration *found = model_of(model);
    int status = found ? 0 : last_status();
    for (size_t i = 0; !status && i < n_entries && !tolerance_equal(tolerance, found->tolerance);
         i++)
        if (!strcmp(entries[i]->registration.domain, found->domain))
            status = fail(AMS_ERROR_INPUT, "%s: state the tolerance before making an executor",
                          found->domain);
    tolerance_free(status ? tolerance : found->tolerance);
    if (!status) found->tolerance = tolerance;
    return status;
}

int set_model_names(AMSCAbstrModel model, char *names_json, int count)
{
    WITH_CORE_LOCK;
    Registration *found = model_of(model);
    free(found ? found->names_json : names_json);
    if (found) found->names_json = names_json, found->n_names = count;
    return found ? 0 : last_status();
}

int set_model_correction(AMSCAbstrModel model, Correction correction)
{
    WITH_CORE_LOCK;
    Registration *found = model_of(model);
    if (found) found->correction = correction;
    return found ? 0 : last_status();
}

int set_model_smooth(AMSCAbstrModel model, bool smooth)
{
    WITH_CORE_LOCK;
    Registration *found = model_of(model);
    if (found) found->smooth = smooth;
    return found ? 0 : last_status();
}

AMSExecutor add_executor(const ExecutorEntry *made)
{
    ExecutorEntry *entry = memcpy(NEW_ALIGNED(ExecutorEntry), made, sizeof *made);
    WITH_CORE_LOCK;
    entry->references = 1;
    entries = resize(entries, sizeof *entries * (n_entries + 1));
    entries[n_entries++] = entry;
    return entry->handle = next_handle++;
}

static void release_entry(ExecutorEntry *entry)
{
    lock_core();
    const bool last = !--entry->references;
    unlock_core();
    if (!last) return;
    if (entry->core) executor_release(entry->core);
    registration_free(&entry->registration);
    free(entry);
}

static int compare_handles(const void *handle, const void *entry)
{
    const AMSExecutor a = *(const AMSExecutor *)handle,
                      b = (*(ExecutorEntry *const *)entry)->handle;
    return (a > b) - (a < b);
}

static ExecutorEntry **find_slot(AMSExecutor handle)
{
    return n_entries ? bsearch(&handle, entries, n_entries, sizeof *entries, compare_handles)
                     : NULL;
}

static void release_kept_entries(void *all)
{
    for (KeptEntry *kept = all; kept < (KeptEntry *)all + KEPT_ENTRIES; kept++) {
        if (kept->entry) release_entry(kept->entry);
        *kept = (KeptEntry){0};
    }
}

static void create_key(void) { pthread_key_create(&kept_key, release_kept_entries); }

static ExecutorEntry *look_up(AMSExecutor handle, KeptEntry *kept)
{
    lock_core();
    ExecutorEntry **slot = find_slot(handle), *entry = slot ? *slot : NULL;
    if (entry) entry->references++;
    unlock_core();
    if (!entry)
        return fail(AMS_ERROR_INPUT,
                    "%" PRId64 " is not a live executor; get one from AMSCreateExecutor", handle),
               NULL;
    if (kept->uses) return entry; /* this call is from the physics of another */
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    pthread_setspecific(kept_key, kept_entries);
    if (kept->entry) release_entry(kept->entry);
    *kept = (KeptEntry){entry, 1};
    return entry;
}

ExecutorEntry *begin_use(AMSExecutor handle)
{
    KeptEntry *kept = &kept_entries[(uint64_t)handle % KEPT_ENTRIES];
    if (!kept->entry || kept->entry->handle != handle || kept->entry->destroyed)
        return look_up(handle, kept);
    kept->uses++;
    return kept->entry;
}

void end_use(ExecutorEntry *entry)
{
    KeptEntry *kept = &kept_entries[(uint64_t)entry->handle % KEPT_ENTRIES];
    if (kept->entry != entry) return release_entry(entry);
    if (--kept->uses || !entry->destroyed) return;
    kept->entry = NULL;
    release_entry(entry);
}

bool remove_executor(ExecutorEntry *entry)
{
    WITH_CORE_LOCK;
    ExecutorEntry **slot = find_slot(entry->handle);
    if (!slot) return false;
    memmove(slot, slot + 1, sizeof *slot * (size_t)(entries + --n_entries - slot));
    entry->destroyed = true;
    entry->references--; /* the caller's use still holds one */
    return true;
}

AMSExecutor next_executor_or_reset(void)
{
    WITH_CORE_LOCK;
    if (n_entries) return entries[0]->handle;
    first_model_id += n_models;
    while (n_models) registration_free(&models[--n_models]);
    return -1;
}
