/* The border between the two libraries.

   libams.so links no Python, so that it can choose one at run time. When that one is loaded, it
   loads libams_engine.so, whose Python symbols are then resolved as an extension module's are. */
#ifndef AMS_ENGINE_H
#define AMS_ENGINE_H

#include <stdarg.h>

#include "request.h"

/* Where the result of a function of bridge.py goes: an integer, or else bytes. */
typedef struct {
    int64_t number;
    void *bytes;
    size_t size;
} Result;

/* Each function returns an AMSStatus, and explains a failure in `message`. */
typedef struct {
    /* Starts `python`, or does nothing if the process runs Python already. */
    int (*start)(const char *python, const char *site, char *message);
    /* Calls a function of bridge.py, with arguments as for Py_BuildValue. */
    int (*call)(const char *name, Result *result, const char *format, va_list values,
                char *message);
    /* Also sets `*code` to what the physics returned. */
    int (*execute)(const Request *request, int *code, char *message);
} Engine;

#endif
