/* The border between the two libraries.
 *
 * libams.so links no Python, so that it can choose one at run time. When that one is loaded, it
 * loads libams_engine.so, whose Python symbols are then resolved as an extension module's are.
 */
#ifndef AMS_ENGINE_H
#define AMS_ENGINE_H

#include <stdarg.h>

#include "ams.h"

#define MESSAGE_BYTES 2048

/* Where the result of a function of bridge.py goes: an integer, or else bytes. */
typedef struct {
    int64_t number;
    void *bytes;
    size_t size;
} Result;

enum { INS, INOUTS, OUTS, KINDS };

typedef struct {
    AMSExecutor executor;
    int row_dims;
    DomainCFn physics;
    void *args;
    const AMSTensor *tensors[KINDS];
    int counts[KINDS];
} Request;

/* Each function returns an AMSStatus, and explains a failure in `message`. */
typedef struct {
    /* Starts `python`, or does nothing if the process runs Python already. */
    int (*start)(const char *python, const char *site, char *message);
    /* Calls a function of bridge.py, with arguments as for Py_BuildValue. */
    int (*call)(const char *name, Result *result, const char *format, va_list values,
                char *message);
    int (*execute)(const Request *request, char *message);
} Engine;

#endif
