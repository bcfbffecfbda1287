/* One call: tensors become NumPy arrays over the same memory, and arrays tensors again. */
#include "interpreter.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

typedef struct {
    const Request *request;
    PythonEntry entry;
    int code; /* what the physics returned */
} PhysicsCall;

static PyObject *as_array(const AMSTensor *tensor)
{
    const int types[] = {[AMS_SINGLE] = NPY_FLOAT,
                         [AMS_DOUBLE] = NPY_DOUBLE,
                         [AMS_INT32] = NPY_INT32,
                         [AMS_INT64] = NPY_INT64};
    npy_intp shape[AMS_MAX_DIMS], strides[AMS_MAX_DIMS];
    for (int axis = 0; axis < tensor->ndim; axis++) {
        shape[axis] = tensor->shape[axis];
        strides[axis] = tensor->strides[axis] * dtype_size(tensor->dtype);
    }
    static double nothing; /* for an empty tensor; given NULL, NumPy would allocate */
    return PyArray_New(&PyArray_Type, tensor->ndim, shape, types[tensor->dtype], strides,
                       tensor->data ? tensor->data : &nothing, 0, NPY_ARRAY_WRITEABLE, NULL);
}

static int is_callers_own(PyArrayObject *array, const AMSTensor *given)
{
    int same = PyArray_DATA(array) == given->data && PyArray_NDIM(array) == given->ndim;
    for (int axis = 0; same && axis < given->ndim; axis++)
        same = PyArray_DIM(array, axis) == given->shape[axis];
    return same;
}

/* Describes an array to the physics. If its order is not the promised one, `copy` stands in. */
static int as_tensor(PyObject *field, const AMSTensor *given, AMSTensor *tensor, PyObject **copy)
{
    PyArrayObject *array = (PyArrayObject *)field;
    *tensor = *given;
    for (int axis = given->ndim; axis < AMS_MAX_DIMS; axis++)
        tensor->shape[axis] = tensor->strides[axis] = 0;
    if (is_callers_own(array, given)) return 0;

    int by_column = given->pack_column_major, ndim = PyArray_NDIM(array);
    if (!(by_column ? PyArray_IS_F_CONTIGUOUS(array) : PyArray_IS_C_CONTIGUOUS(array))) {
        if (!(*copy = PyArray_NewCopy(array, by_column ? NPY_FORTRANORDER : NPY_CORDER))) return -1;
        array = (PyArrayObject *)*copy;
    }
    *tensor = (AMSTensor){.data = PyArray_DATA(array), .ndim = ndim, .dtype = given->dtype};
    tensor->location = given->location == AMS_DEVICE ? AMS_DEVICE : AMS_HOST;
    tensor->pack_column_major = by_column;
    int64_t step = 1;
    for (int i = 0; i < ndim; i++) {
        int axis = by_column ? i : ndim - 1 - i;
        tensor->strides[axis] = step;
        step *= tensor->shape[axis] = PyArray_DIM(array, axis);
    }
    return 0;
}

static int run_physics(PhysicsCall *call, PyObject *const *lists, AMSTensor *tensors,
                       PyObject **copies)
{
    const Request *request = call->request;
    const int *counts = request->fields.counts;
    for (int kind = 0, n = 0; kind < KINDS; kind++)
        for (int i = 0; i < counts[kind]; i++, n++)
            if (as_tensor(PyList_GET_ITEM(lists[kind], i), &request->fields.tensors[kind][i],
                          &tensors[n], &copies[n]) < 0)
                return -1;

    const AMSTensor *inouts = tensors + counts[INS], *outs = inouts + counts[INOUTS];
    pause_entry(&call->entry);
    call->code = request->physics(request->args, tensors, counts[INS], inouts, counts[INOUTS], outs,
                                  counts[OUTS]);
    resume_entry(&call->entry);
    if (call->code) {
        PyErr_SetString(PyExc_RuntimeError, "the physics failed");
        return -1;
    }

    for (int kind = INOUTS, n = counts[INS]; kind < KINDS; kind++)
        for (int i = 0; i < counts[kind]; i++, n++)
            if (copies[n] && PyArray_CopyInto((PyArrayObject *)PyList_GET_ITEM(lists[kind], i),
                                              (PyArrayObject *)copies[n]) < 0)
                return -1;
    return 0;
}

/* physics(ins, inouts, outs), as the executor calls it. */
static PyObject *callback(PyObject *capsule, PyObject *const *lists, Py_ssize_t Py_UNUSED(n_lists))
{
    PhysicsCall *call = PyCapsule_GetPointer(capsule, NULL);
    const int *counts = call->request->fields.counts;
    size_t total = (size_t)counts[INS] + (size_t)counts[INOUTS] + (size_t)counts[OUTS];
    AMSTensor *tensors = PyMem_Malloc(total * sizeof *tensors);
    PyObject **copies = PyMem_Calloc(total, sizeof *copies);
    if (!tensors || !copies)
        PyErr_NoMemory();
    else
        run_physics(call, lists, tensors, copies);
    for (size_t n = 0; copies && n < total; n++) Py_XDECREF(copies[n]);
    PyMem_Free(copies);
    PyMem_Free(tensors);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *as_list(const Request *request, int kind)
{
    PyObject *list = PyList_New(request->fields.counts[kind]);
    for (int i = 0; list && i < request->fields.counts[kind]; i++) {
        PyObject *array = as_array(&request->fields.tensors[kind][i]);
        if (array)
            PyList_SET_ITEM(list, i, array);
        else
            Py_CLEAR(list);
    }
    return list;
}

/* None for tensors on the host. For those on a device, "C" or "F" each: how to pack it. */
static PyObject *device_orders(const Request *request)
{
    PyObject *orders = NULL;
    for (int kind = 0; kind < KINDS; kind++)
        for (int i = 0; i < request->fields.counts[kind]; i++) {
            const AMSTensor *tensor = &request->fields.tensors[kind][i];
            if (tensor->location != AMS_DEVICE) return Py_NewRef(Py_None);
            if (!orders) orders = PyBytes_FromString("");
            const char *order = tensor->pack_column_major ? "F" : "C";
            PyBytes_ConcatAndDel(&orders, PyBytes_FromString(order));
            if (!orders) return NULL;
        }
    return orders ? orders : Py_NewRef(Py_None);
}

static PyObject *call_bridge(PhysicsCall *call)
{
    static PyMethodDef definition = {"physics", (PyCFunction)(void (*)(void))callback,
                                     METH_FASTCALL, NULL};
    static PyObject *function;
    if (!function && (PyArray_ImportNumPyAPI() < 0 || !(function = bridge_function("execute"))))
        return NULL;
    const Request *request = call->request;
    PyObject *capsule = PyCapsule_New(call, NULL, NULL);
    if (!capsule) return NULL;
    PyObject *physics = PyCFunction_New(&definition, capsule);
    Py_DECREF(capsule);
    return PyObject_CallFunction(function, "LNNNNiN", (long long)request->executor, physics,
                                 as_list(request, INS), as_list(request, INOUTS),
                                 as_list(request, OUTS), request->row_dims, device_orders(request));
}

int execute(const Request *request, int *code, char *message)
{
    PhysicsCall call = {.request = request};
    int status = enter(&call.entry, message);
    if (status) return status;
    PyObject *done = call_bridge(&call);
    if (!done) status = explain(message);
    *code = call.code;
    Py_XDECREF(done);
    leave(&call.entry);
    return status;
}
