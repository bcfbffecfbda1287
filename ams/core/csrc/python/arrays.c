#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include "base/clock.h"
#include "executor/native.h"

#define FEW_FIELDS 16

typedef struct {
    PyObject *physics;
    PyObject **arrays; /* the caller's, in the order of their kinds */
} Context;

static bool describe_array(PyObject *object, bool written, AMSTensor *tensor)
{
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object)) return false;
    const int type = PyArray_TYPE(array), axes = PyArray_NDIM(array),
              shift = type == NPY_FLOAT ? 2 : 3;
    if ((type != NPY_DOUBLE && type != NPY_FLOAT) || axes < 1 || axes > AMS_MAX_DIMS ||
        !(written ? PyArray_ISBEHAVED(array) : PyArray_ISBEHAVED_RO(array)))
        return false;
    tensor->data = PyArray_DATA(array);
    tensor->ndim = axes;
    tensor->dtype = type == NPY_FLOAT ? AMS_SINGLE : AMS_DOUBLE;
    tensor->pack_column_major = false;
    for (int axis = 0; axis < axes; axis++) {
        tensor->shape[axis] = PyArray_DIM(array, axis);
        tensor->strides[axis] =
            PyArray_STRIDE(array, axis) >> shift; /* exact, since the array is aligned */
    }
    return true;
}

/* It keeps the buffer alive, so the physics may hold on to it. */
static PyObject *packed_array(const AMSTensor *tensor, const Buffer *buffer)
{
    npy_intp shape[AMS_MAX_DIMS];
    for (int axis = 0; axis < tensor->ndim; axis++) shape[axis] = tensor->shape[axis];
    const int type = tensor->dtype == AMS_SINGLE ? NPY_FLOAT : NPY_DOUBLE;
    PyObject *array = PyArray_SimpleNewFromData(tensor->ndim, shape, type, tensor->data);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(buffer->owner)))
        Py_CLEAR(array);
    return array;
}

static int call_physics(void *address, const Fields *fields, const Buffer *buffers)
{
    const Context *context = address;
    PyObject *arguments[1 + KINDS] = {context->physics}, **lists = arguments + 1;
    bool made = true;
    for (int kind = INS, n = 0; made && kind < KINDS; kind++) {
        made = (lists[kind] = PyList_New(fields->counts[kind]));
        for (int i = 0; made && i < fields->counts[kind]; i++, n++) {
            PyObject *array = buffers ? packed_array(&fields->tensors[kind][i], &buffers[n])
                                      : Py_NewRef(context->arrays[n]);
            if ((made = array)) PyList_SET_ITEM(lists[kind], i, array);
        }
    }
    PyObject *result =
        made ? PyObject_Vectorcall(python_hooks.call_physics, arguments, 1 + KINDS, NULL) : NULL;
    for (int kind = INS; kind < KINDS; kind++) Py_XDECREF(lists[kind]);
    Py_XDECREF(result);
    return result ? 0 : python_failed();
}

/* `tensors` and `arrays` have room for all the fields. */
static PyObject *describe_and_execute(Executor *executor, PyObject *physics,
                                      PyObject *const kinds[KINDS], int64_t began_ns,
                                      AMSTensor *tensors, PyObject **arrays)
{
    Fields fields;
    int count = 0;
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        fields.tensors[kind] = tensors + count;
        fields.counts[kind] = (int)PySequence_Fast_GET_SIZE(kinds[kind]);
        for (int i = 0; i < fields.counts[kind]; i++, count++)
            if (!describe_array(arrays[count] = PySequence_Fast_GET_ITEM(kinds[kind], i),
                                kind != INS, &tensors[count]))
                Py_RETURN_FALSE;
    }
    const ptrdiff_t rows = rows_of_known_fields(executor, &fields);
    if (rows < 1) Py_RETURN_FALSE;
    for (int n = 0; n < count; n++)
        Py_INCREF(arrays[n]); /* the physics may empty the caller's lists */
    const int status = execute_native(executor, &fields, rows, call_physics,
                                      &(Context){physics, arrays}, began_ns);
    while (count) Py_DECREF(arrays[--count]);
    return status ? raise_error() : Py_NewRef(Py_True);
}

PyObject *execute_arrays(Executor *executor, PyObject *physics, PyObject *const kinds[KINDS],
                         int64_t began_ns)
{
    if (PyArray_ImportNumPyAPI() < 0)
        return NULL; /* only now, so that the commands start without NumPy */
    const Schema *schema = executor->schema;
    size_t count = 0;
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        if (!schema || !(PyList_CheckExact(kinds[kind]) || PyTuple_CheckExact(kinds[kind])) ||
            PySequence_Fast_GET_SIZE(kinds[kind]) != schema->counts[kind])
            Py_RETURN_FALSE;
        count += (size_t)schema->counts[kind];
    }
    if (count <= FEW_FIELDS) {
        AMSTensor tensors[FEW_FIELDS];
        PyObject *arrays[FEW_FIELDS];
        return describe_and_execute(executor, physics, kinds, began_ns, tensors, arrays);
    }
    OWNED AMSTensor *tensors = resize(NULL, count * sizeof *tensors);
    OWNED PyObject **arrays = resize(NULL, count * sizeof *arrays);
    return describe_and_execute(executor, physics, kinds, began_ns, tensors, arrays);
}

PyObject *call_directly(Executor *executor, PyObject *function, PyObject *args, PyObject *keywords)
{
    if (PyArray_ImportNumPyAPI() < 0) return NULL;
    npy_intp rows = 0;
    for (Py_ssize_t i = 0; !rows && i < PyTuple_GET_SIZE(args); i++) {
        PyObject *value = PyTuple_GET_ITEM(args, i);
        if (PyArray_CheckExact(value) && PyArray_NDIM((PyArrayObject *)value))
            rows = PyArray_DIM((PyArrayObject *)value, 0);
    }
    if (!rows) Py_RETURN_NOTIMPLEMENTED;
    const int64_t began = monotonic_ns();
    PyObject *result = PyObject_Call(function, args, keywords);
    if (result) executor_count_direct_call(executor, rows, monotonic_ns() - began, true);
    return result;
}
