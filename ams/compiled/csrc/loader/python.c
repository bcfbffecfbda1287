#include "python.h"

#include <dlfcn.h>
#include <limits.h>
#include <patchlevel.h>
#include <stdio.h>

#include "locate.h"

const bool CAN_LOAD_PYTHON = true;

static const Engine *_Atomic engine;
static atomic_bool embedded;

bool host_runs_python(void)
{
    int (*initialized)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    return !embedded && initialized && initialized();
}

static int load_libpython(const char *python)
{
    if (dlsym(RTLD_DEFAULT, "Py_IsInitialized")) return AMS_SUCCESS; /* the host links it */
    char libpython[PATH_MAX];
    int status = find_libpython(python, libpython);
    if (!status && !dlopen(libpython, RTLD_NOW | RTLD_GLOBAL))
        return fail(AMS_ERROR_PYTHON, "cannot load Python: %s", dlerror());
    return status;
}

static int check_version(void)
{
    const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version"); /* since 3.11 */
    if (version && *version >> 16 == PY_VERSION_HEX >> 16) return AMS_SUCCESS;
    return fail(AMS_ERROR_PYTHON,
                "this libams.so is for Python %d.%d, but the program has loaded another version; "
                "install AMS with that one",
                PY_MAJOR_VERSION, PY_MINOR_VERSION);
}

static int load(void)
{
    char site[PATH_MAX], python[PATH_MAX] = "", message[MESSAGE_BYTES];
    if (!host_runs_python()) embedded = true;
    if (embedded ? find_python(python, site) || load_libpython(python) : find_site(site))
        return last_status();
    if (check_version()) return last_status();

    OWNED char *path = format_text("%s/libams_engine.so", library_folder());
    void *library = dlopen(path, RTLD_NOW);
    const Engine *found = library ? dlsym(library, "ams_engine") : NULL;
    if (!found) return fail(AMS_ERROR_PYTHON, "cannot load the engine: %s", dlerror());
    const int status = found->start(python, site, message);
    if (status) return fail(status, "%s", message);
    engine = found;
    return AMS_SUCCESS;
}

int load_python(void)
{
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&loading);
    const int status = engine ? AMS_SUCCESS : load();
    pthread_mutex_unlock(&loading);
    return status;
}

bool python_is_loaded(void) { return engine; }

int call_python(const char *name, Result *result, const char *format, ...)
{
    char message[MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    const int status = engine->call(name, result, format, values, message);
    va_end(values);
    return status ? fail(status, "%s", message) : AMS_SUCCESS;
}

int execute_in_python(const Request *request)
{
    char message[MESSAGE_BYTES];
    const unsigned failures = failure_count();
    int code = 0;
    const int status = engine->execute(request, &code, message);
    return code     ? physics_failed(code, failures)
           : status ? fail(status, "%s", message)
                    : AMS_SUCCESS;
}
