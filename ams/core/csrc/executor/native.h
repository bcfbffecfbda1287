/* Calls on plain arrays in the host's memory, with a native model or none. */
#ifndef AMS_NATIVE_H
#define AMS_NATIVE_H

#include "executor/call.h"

/* The caller's fields, by kind. The first axis of each is the row. */
typedef struct {
    const AMSTensor *tensors[KINDS];
    int counts[KINDS];
} Fields;

/* Runs the physics, and returns a status. `fields` are the caller's own if `buffers` is NULL.
   Otherwise they are packed rows, and `buffers` has the memory of each. */
typedef int (*Physics)(void *context, const Fields *fields, const Buffer *buffers);

/* The number of rows, if the fields have those that the executor is bound to and equally many rows.
   Otherwise -1. */
ptrdiff_t rows_of_known_fields(const Executor *executor, const Fields *fields);

/* Makes a whole call of such fields, with at least one row. It began at `began_ns`. Returns a
   status. */
int execute_native(Executor *executor, const Fields *fields, ptrdiff_t rows, Physics physics,
                   void *context, int64_t began_ns);

#endif
