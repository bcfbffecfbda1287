/* Finds the interpreter that installed the package, from where the package lies.

   A wheel is built by another interpreter than the one that installs it, so only an editable
   install can have the path compiled in. */
#include "locate.h"

#include <dlfcn.h>
#include <limits.h>
#include <patchlevel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "python.h"
#include "scripts.h"

#define TEXT(x) #x
#define VERSION(major, minor) TEXT(major) "." TEXT(minor)
#define PYTHON "python" VERSION(PY_MAJOR_VERSION, PY_MINOR_VERSION)

static char folder[PATH_MAX]; /* SITE/ams/compiled/lib */

/* This runs at load: the library's path may be relative, and the host may change directory. */
__attribute__((constructor)) static void find_folder(void)
{
    Dl_info own;
    if (dladdr(folder, &own) && realpath(own.dli_fname, folder)) *strrchr(folder, '/') = 0;
}

const char *library_folder(void) { return folder; }

int find_site(char *site)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/../../..", folder);
    return realpath(path, site) ? AMS_SUCCESS
                                : fail(AMS_ERROR_PYTHON, "cannot find where libams.so lies");
}

/* Cuts the last names off a path. */
static char *climb(char *path, int levels)
{
    for (char *slash; levels-- && (slash = strrchr(path, '/'));) *slash = 0;
    return path;
}

static bool command_in(const char *prefix, char *python)
{
    char script[PATH_MAX];
    return exists(script, "%s/bin/ams", prefix) && interpreter_of(script, python);
}

int find_python(char *python, char *site)
{
    if (find_site(site)) return last_status();
    if (*variable("AMS_PYTHON")) return chosen_python(python);
#ifdef AMS_EDITABLE_PYTHON
    /* Some installers build in an environment that they then delete. */
    if (exists(python, "%s", AMS_EDITABLE_PYTHON) || exists(python, "%s/.venv/bin/python", site))
        return AMS_SUCCESS;
#endif
    char prefix[PATH_MAX], marker[PATH_MAX];
    climb(strcpy(prefix, site), 3); /* from PREFIX/lib/python3.x/site-packages */
    int virtual = exists(marker, "%s/pyvenv.cfg", prefix);
    if ((virtual && exists(python, "%s/bin/python", prefix)) || command_in(site, python) ||
        command_in(prefix, python) || exists(python, "%s/bin/" PYTHON, prefix) ||
        search_path(PYTHON, python))
        return AMS_SUCCESS;
    return fail(AMS_ERROR_PYTHON,
                "cannot find the " PYTHON " that installed AMS in %s; link to libams.so where it "
                "was installed, or set AMS_PYTHON to the interpreter's path",
                site);
}

/* `prefix` is above the folder of a real interpreter. The last place is Debian's. */
static int in_prefix(const char *prefix, char *libpython)
{
    const char *folders[] = {"lib", "lib64", "lib/" AMS_MULTIARCH};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        if (exists(libpython, "%s/%s/" AMS_LIBPYTHON, prefix, folders[i])) return 1;
    return 0;
}

int find_libpython(const char *python, char *libpython)
{
    char path[PATH_MAX], config[PATH_MAX];
    if (realpath(python, path) && in_prefix(climb(path, 2), libpython)) return AMS_SUCCESS;
    /* A virtual environment may hold a copy of its interpreter, and not a link. */
    if (exists(config, "%s/pyvenv.cfg", climb(strcpy(path, python), 2)) &&
        read_line(config, "home = ", path) && in_prefix(climb(path, 1), libpython))
        return AMS_SUCCESS;
    return fail(AMS_ERROR_PYTHON,
                "%s has no shared library " AMS_LIBPYTHON " to embed; `ams doctor` says how to "
                "get one",
                python);
}
