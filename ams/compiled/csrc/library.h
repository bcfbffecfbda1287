/* What the files of libams.so share. */
#ifndef AMS_LIBRARY_H
#define AMS_LIBRARY_H

#pragma GCC visibility push(default)
#include "ams.h"
#pragma GCC visibility pop

#include "engine.h"

#define REQUIRE(pointer) \
    if (!(pointer)) return fail(AMS_ERROR_INPUT, #pointer " is a null pointer")

/* Sets this thread's message, and returns `status`. */
int fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Loads Python and the engine, once. */
int load_engine(void);

/* The engine, or NULL until `load_engine` has succeeded. */
const Engine *loaded_engine(void);

/* These write a path of up to PATH_MAX bytes, and return an AMSStatus. */
int find_python(const char *site, char *python);
int find_libpython(const char *python, char *libpython);

int check_request(const Request *request);

#endif
