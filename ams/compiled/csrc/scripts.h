/* Finds programs, and the Python that an installed script runs with. Paths have up to PATH_MAX
   bytes. */
#ifndef AMS_SCRIPTS_H
#define AMS_SCRIPTS_H

#include "base/error.h"

/* Writes a path, and says whether there is such a file. */
bool exists(char *path, const char *format, ...) PRINTF(2);

/* The rest of the first line of a file that begins with `start`. */
bool read_line(const char *path, const char *start, char *rest);

/* Looks for a program in the folders of PATH. */
bool search_path(const char *name, char *path);

/* False unless the script names a Python by its whole path, and that exists. */
bool interpreter_of(const char *script, char *python);

/* The value of AMS_PYTHON. Returns a status. */
int chosen_python(char *python);

#endif
