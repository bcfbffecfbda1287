/* Brings Python and the engine into the process. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <patchlevel.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

static const Engine *_Atomic engine;
static char folder[PATH_MAX]; /* SITE/ams/compiled/lib */

/* This runs at load: the library's path may be relative, and the host may change directory. */
__attribute__((constructor)) static void find_folder(void)
{
    Dl_info own;
    if (dladdr(folder, &own) && realpath(own.dli_fname, folder)) *strrchr(folder, '/') = 0;
}

static int runs_python(void)
{
    int (*initialized)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    return initialized && initialized();
}

static int load_python(const char *python)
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
    char site[PATH_MAX], python[PATH_MAX] = "", path[PATH_MAX + 32];
    strcat(strcpy(path, folder), "/../../..");
    if (!realpath(path, site)) return fail(AMS_ERROR_PYTHON, "cannot find where libams.so lies");

    int status = AMS_SUCCESS;
    if (!runs_python() && ((status = find_python(site, python)) || (status = load_python(python))))
        return status;
    if ((status = check_version())) return status;

    void *library = dlopen(strcat(strcpy(path, folder), "/libams_engine.so"), RTLD_NOW);
    const Engine *found = library ? dlsym(library, "ams_engine") : NULL;
    if (!found) return fail(AMS_ERROR_PYTHON, "cannot load the engine: %s", dlerror());
    char message[MESSAGE_BYTES];
    if ((status = found->start(python, site, message))) return fail(status, "%s", message);
    engine = found;
    return AMS_SUCCESS;
}

int load_engine(void)
{
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&loading);
    int status = engine ? AMS_SUCCESS : load();
    pthread_mutex_unlock(&loading);
    return status;
}

const Engine *loaded_engine(void)
{
    return engine;
}
