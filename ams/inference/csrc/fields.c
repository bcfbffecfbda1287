/* From NumPy arrays to columns: the caller's fields, and the packed ones of the physics. */
#define NO_IMPORT_ARRAY
#include "fused.h"

static npy_intp width_of(PyArrayObject *field)
{
    npy_intp width = 1;
    for (int axis = 1; axis < PyArray_NDIM(field); axis++) width *= PyArray_DIM(field, axis);
    return width;
}

/* Returns the place after the last column that it wrote. */
static Column *find_columns(PyArrayObject *field, Column *column)
{
    for (npy_intp c = 0, width = width_of(field); c < width; c++) {
        char *first = PyArray_BYTES(field);
        for (npy_intp axis = PyArray_NDIM(field) - 1, rest = c; rest; axis--) {
            first += rest % PyArray_DIM(field, axis) * PyArray_STRIDE(field, axis);
            rest /= PyArray_DIM(field, axis);
        }
        *column++ = (Column){first, PyArray_STRIDE(field, 0), PyArray_TYPE(field) == NPY_FLOAT};
    }
    return column;
}

static int fits(PyObject *object, PyObject *shape, int written)
{
    PyArrayObject *field = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || !PyTuple_Check(shape) || !PyArray_ISNOTSWAPPED(field) ||
        (PyArray_TYPE(field) != NPY_DOUBLE && PyArray_TYPE(field) != NPY_FLOAT) ||
        PyArray_NDIM(field) != 1 + PyTuple_GET_SIZE(shape) ||
        (written && !PyArray_ISWRITEABLE(field)))
        return 0;
    for (int axis = 1; axis < PyArray_NDIM(field); axis++)
        if (PyArray_DIM(field, axis) != PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, axis - 1)))
            return 0;
    return 1;
}

PyObject *fuse(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 4 || !PyTuple_Check(args[0]) || PyTuple_GET_SIZE(args[0]) != 3)
        return refuse("fuse takes the shapes of three kinds, and their fields"), NULL;
    Py_ssize_t fields[4] = {0}, columns[4] = {0}, rows = 0;
    for (int kind = 0; kind < 3; kind++) {
        PyObject *shapes = PyTuple_GET_ITEM(args[0], kind), *given = args[kind + 1];
        if (!(PyList_CheckExact(given) || PyTuple_CheckExact(given)) || !PyTuple_Check(shapes) ||
            PySequence_Fast_GET_SIZE(given) != PyTuple_GET_SIZE(shapes))
            Py_RETURN_NONE;
        fields[kind + 1] = fields[kind] + PyTuple_GET_SIZE(shapes);
        columns[kind + 1] = columns[kind];
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(shapes); i++) {
            PyArrayObject *field = (PyArrayObject *)PySequence_Fast_GET_ITEM(given, i);
            if (!fits((PyObject *)field, PyTuple_GET_ITEM(shapes, i), kind > 0)) Py_RETURN_NONE;
            if (!rows) rows = PyArray_DIM(field, 0);
            if (!rows || rows != PyArray_DIM(field, 0)) Py_RETURN_NONE;
            columns[kind + 1] += width_of(field);
        }
    }
    if (!rows || columns[3] > 1 << 20) Py_RETURN_NONE;

    FusedCall *self = (FusedCall *)FusedCallType.tp_alloc(&FusedCallType, 0);
    if (!self) return NULL;
    self->given = PyMem_Malloc(4 * columns[3] * sizeof(Column) + fields[3] * sizeof(PyObject *));
    if (!self->given) return Py_DECREF(self), PyErr_NoMemory();
    self->packed = self->given + columns[3];
    self->answers = self->packed + columns[3];
    self->computed = self->answers + columns[3];
    self->fields = (PyArrayObject **)(self->computed + columns[3]);
    self->rows = rows;
    Column *next = self->given;
    for (int kind = 0; kind < 3; kind++) {
        self->fields_before[kind + 1] = (int)fields[kind + 1];
        self->columns_before[kind + 1] = (int)columns[kind + 1];
        for (Py_ssize_t i = 0; i < fields[kind + 1] - fields[kind]; i++) {
            PyObject *field = Py_NewRef(PySequence_Fast_GET_ITEM(args[kind + 1], i));
            next = find_columns(self->fields[self->held++] = (PyArrayObject *)field, next);
        }
    }
    return (PyObject *)self;
}

void fused_dealloc(FusedCall *self)
{
    while (self->held) Py_DECREF(self->fields[--self->held]);
    Py_XDECREF(self->room);
    Py_XDECREF(self->packing);
    PyMem_Free(self->given);
    Py_TYPE(self)->tp_free(self);
}

char *memory_of(PyObject *buffers, Py_ssize_t i, npy_intp bytes)
{
    PyObject *item = i < PyTuple_GET_SIZE(buffers) ? PyTuple_GET_ITEM(buffers, i) : Py_None;
    PyArrayObject *buffer = (PyArrayObject *)item;
    if (PyArray_Check(item) && PyArray_ISCARRAY(buffer) && PyArray_NBYTES(buffer) >= bytes &&
        (uintptr_t)PyArray_BYTES(buffer) % 8 == 0)
        return PyArray_BYTES(buffer);
    return refuse("a buffer is missing, too small or not aligned"), NULL;
}

/* The batch's rows of a field, as an array on buffer `i`. */
static PyObject *packed_like(PyArrayObject *field, npy_intp rows, PyObject *buffers, int i)
{
    npy_intp shape[NPY_MAXDIMS];
    memcpy(shape, PyArray_DIMS(field), PyArray_NDIM(field) * sizeof *shape);
    shape[0] = rows;
    char *memory = memory_of(buffers, i, rows * width_of(field) * PyArray_ITEMSIZE(field));
    if (!memory) return NULL;
    PyObject *owner = PyTuple_GET_ITEM(buffers, i);
    PyObject *array =
        PyArray_SimpleNewFromData(PyArray_NDIM(field), shape, PyArray_TYPE(field), memory);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0)
        Py_CLEAR(array);
    return array;
}

PyObject *lay_out_batch(FusedCall *self, PyObject *buffers)
{
    PyObject *arrays = PyList_New(self->held);
    if (!arrays) return NULL;
    /* Python code has run since the columns were counted, and could have reshaped a field. */
    Column *next = self->packed, *const end = next + self->columns_before[3];
    int i = 0;
    for (; i < self->held; i++) {
        PyArrayObject *field = self->fields[i];
        if (!PyArray_NDIM(field) || width_of(field) > end - next) break;
        PyObject *array = packed_like(field, self->batch.count, buffers, i);
        if (!array) return Py_DECREF(arrays), NULL;
        PyList_SET_ITEM(arrays, i, array);
        next = find_columns((PyArrayObject *)array, next);
    }
    int same = i == self->held && next == end;
    for (int c = 0; same && c < self->columns_before[3]; c++)
        same = self->packed[c].single == self->given[c].single;
    if (!same) return Py_DECREF(arrays), refuse("a field changed its shape during the call"), NULL;
    return arrays;
}
