/* python.h for the static library and for CMake's, which never load an interpreter. A relay is a
   process of its own, so it can still be started. */
#include <limits.h>

#include "python.h"
#include "scripts.h"

const bool CAN_LOAD_PYTHON = false;

int find_python(char *python, char *site)
{
    *site = 0;
    if (*variable("AMS_PYTHON")) return chosen_python(python);
    char command[PATH_MAX];
    if (search_path("ams", command) &&
        (interpreter_of(command, python) ||
         exists(python, "%.*s/python3", (int)(strlen(command) - strlen("/ams")), command)))
        return AMS_SUCCESS;
    return fail(AMS_ERROR_PYTHON,
                "the command `ams` is not on the PATH, and AMS_PYTHON is not set");
}

bool host_runs_python(void) { return false; }
bool python_is_loaded(void) { return false; }

int load_python(void)
{
    return fail(
        AMS_ERROR_PYTHON,
        "this needs Python, which a static libams or one from CMake cannot load: torch models, "
        "devices, AMS_BALANCED, AMS_OBJECTS, AMSConfigureFSDatabase, AMS_MEMORY_LOG and "
        "AMS_KERNEL=numpy do; link with `ams config --libs`");
}

int call_python(const char *name, Result *result, const char *format, ...)
{
    (void)name, (void)result, (void)format;
    return load_python();
}

int execute_in_python(const Request *request)
{
    (void)request;
    return load_python();
}
