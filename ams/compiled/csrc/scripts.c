#include "scripts.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/files.h"
#include "data/settings.h"

bool exists(char *path, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    const int length = vsnprintf(path, PATH_MAX, format, values);
    va_end(values);
    return length < PATH_MAX && file_exists(path);
}

/* The same as `read_line`, after `skipped` such lines. */
static bool read_later_line(const char *path, const char *start, int skipped, char *rest)
{
    FILE *file = fopen(path, "re");
    char line[PATH_MAX];
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file))
        found = !strncmp(line, start, strlen(start)) && !skipped--;
    if (file) fclose(file);
    if (found) {
        line[strcspn(line, "\r\n")] = 0;
        strcpy(rest, line + strlen(start));
    }
    return found;
}

bool read_line(const char *path, const char *start, char *rest)
{
    return read_later_line(path, start, 0, rest);
}

bool search_path(const char *name, char *path)
{
    for (const char *at = variable("PATH"); *at; at += *at == ':') {
        const int length = (int)strcspn(at, ":");
        if (length && exists(path, "%.*s/%s", length, at, name)) return true;
        at += length;
    }
    return false;
}

static bool names_python(const char *line, char *python)
{
    const int quoted = line[0] == '"' || line[0] == '\'';
    const char end[] = {quoted ? line[0] : ' ', 0};
    return exists(python, "%.*s", (int)strcspn(line + quoted, end), line + quoted) &&
           *python == '/' && !strncmp(strrchr(python, '/'), "/python", strlen("/python"));
}

/* pip names a path with a space on a line for the shell. Spack puts its program sbang on the first
   line, and the interpreter on the second. conda-pack writes `/usr/bin/env python`, which names
   none. */
bool interpreter_of(const char *script, char *python)
{
    char line[PATH_MAX];
    return (read_line(script, "'''exec' ", line) && names_python(line, python)) ||
           (read_line(script, "#!", line) && names_python(line, python)) ||
           (read_later_line(script, "#!", 1, line) && names_python(line, python));
}

int chosen_python(char *python)
{
    if (exists(python, "%s", variable("AMS_PYTHON"))) return AMS_SUCCESS;
    return fail(AMS_ERROR_PYTHON, "AMS_PYTHON is %s, but there is no such file",
                variable("AMS_PYTHON"));
}
