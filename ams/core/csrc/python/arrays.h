/* Calls on plain NumPy arrays, which the core's native operations work on directly. */
#ifndef AMS_PYTHON_ARRAYS_H
#define AMS_PYTHON_ARRAYS_H

#include "python/binding.h"

/* `kinds` are the ins, the inouts and the outs. Returns True once the call is made, or NULL if it
   has raised. It returns False, and does nothing, unless they are lists or tuples of aligned
   float32 or float64 arrays with the executor's fields. */
PyObject *execute_arrays(Executor *executor, PyObject *physics, PyObject *const kinds[KINDS],
                         int64_t began_ns);

/* Calls a wrapped function for an executor that is in debt, and counts the rows of its first array.
   Returns NotImplemented, with no call, if no positional argument has rows. */
PyObject *call_directly(Executor *executor, PyObject *function, PyObject *args, PyObject *keywords);

#endif
