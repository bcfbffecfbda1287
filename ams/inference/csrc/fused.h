/* An ordinary call, as _kernel.pyi describes it. fields.c has its arrays, and fused.c its steps. */
#include "module.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ams_numpy_api
#include <numpy/arrayobject.h>

#include "batch.h"

/* Fields and columns run through ins, inouts and outs. Inputs are the first two kinds, and
   outputs are the last and then the middle one. */
typedef struct {
    PyObject_HEAD
    ptrdiff_t rows, tally[4];
    int fields_before[4], columns_before[4], held; /* by kind */
    PyArrayObject **fields;
    Column *given, *packed;     /* for all columns */
    Column *answers, *computed; /* for the outputs; `computed` is a part of `packed` */
    PyObject *room, *packing;   /* keep those buffers alive */
    Batch batch;
} FusedCall;

#define N_IN(call) ((call)->columns_before[2])
#define N_OUT(call) ((call)->columns_before[3] - (call)->columns_before[1])

/* Where output column `c` is among all columns. */
static inline int place_of(const FusedCall *self, int c)
{
    const int outs = self->columns_before[3] - self->columns_before[2];
    return c < outs ? self->columns_before[2] + c : self->columns_before[1] + c - outs;
}

#pragma GCC visibility push(hidden)

extern PyTypeObject FusedCallType;

PyObject *fuse(PyObject *module, PyObject *const *args, Py_ssize_t count);
void fused_dealloc(FusedCall *self);

/* The memory of one of a tuple of buffers, or NULL with an exception. */
char *memory_of(PyObject *buffers, Py_ssize_t i, npy_intp bytes);

/* A list of arrays on the buffers, with room for the batch. `packed` gets their columns. */
PyObject *lay_out_batch(FusedCall *self, PyObject *buffers);

#pragma GCC visibility pop
