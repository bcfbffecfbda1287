/* The steps of an ordinary call on the caller's NumPy arrays; _kernel.pyi describes them. */
#include "module.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include "batch.h"
#include "machine.h"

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

static PyTypeObject FusedCallType;

/* Between columns of answers, or at a power of two all would fall into one set of the cache. */
#define SPARE_ROWS 8

#define N_IN(call) ((call)->columns_before[2])
#define N_OUT(call) ((call)->columns_before[3] - (call)->columns_before[1])

/* Where output column `c` is among all columns. */
static int place_of(const FusedCall *self, int c)
{
    const int outs = self->columns_before[3] - self->columns_before[2];
    return c < outs ? self->columns_before[2] + c : self->columns_before[1] + c - outs;
}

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

static PyObject *fuse(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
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

static void fused_dealloc(FusedCall *self)
{
    while (self->held) Py_DECREF(self->fields[--self->held]);
    Py_XDECREF(self->room);
    Py_XDECREF(self->packing);
    PyMem_Free(self->given);
    Py_TYPE(self)->tp_free(self);
}

/* The memory of one of a tuple of buffers, or NULL with an exception. */
static char *memory_of(PyObject *buffers, Py_ssize_t i, npy_intp bytes)
{
    PyObject *item = i < PyTuple_GET_SIZE(buffers) ? PyTuple_GET_ITEM(buffers, i) : Py_None;
    PyArrayObject *buffer = (PyArrayObject *)item;
    if (PyArray_Check(item) && PyArray_ISCARRAY(buffer) && PyArray_NBYTES(buffer) >= bytes &&
        (uintptr_t)PyArray_BYTES(buffer) % 8 == 0)
        return PyArray_BYTES(buffer);
    return refuse("a buffer is missing, too small or not aligned"), NULL;
}

static PyObject *fused_predict(FusedCall *self, PyObject *args)
{
    Kernel *kernel;
    double threshold;
    PyObject *room;
    if (!PyArg_ParseTuple(args, "O!dO!", &KernelType, &kernel, &threshold, &PyTuple_Type, &room))
        return NULL;
    const ptrdiff_t rows = self->rows;
    if (self->room || kernel->network.n_in != N_IN(self) || kernel->network.n_out != N_OUT(self))
        return refuse("the model does not fit the call"), NULL;
    char *notes = memory_of(room, 0, rows * 13);
    char *next = memory_of(room, 1, (rows + SPARE_ROWS) * 8 * N_OUT(self));
    if (!notes || !next) return NULL;
    self->batch = (Batch){(ptrdiff_t *)notes, 0, (uint8_t *)notes + rows * 12};
    for (int c = 0; c < N_OUT(self); c++) {
        const int single = self->given[place_of(self, c)].single;
        self->answers[c] = (Column){next, single ? 4 : 8, single};
        next += (rows + SPARE_ROWS) * self->answers[c].stride;
    }
    Call call = {rows, self->given, self->answers, threshold, self->batch.verdicts,
                 (float *)(notes + rows * 8), NULL};
    ptrdiff_t misses = run_kernel(kernel, call);
    if (misses < 0) return NULL;
    self->room = Py_NewRef(room);
    return PyLong_FromSsize_t(misses);
}

static int has_predicted(const FusedCall *self) { return self->room || refuse("predict first"); }

static int has_packed(const FusedCall *self) { return self->packing || refuse("pack first"); }

static PyObject *fused_choose(FusedCall *self, PyObject *args)
{
    double rate;
    unsigned long long seed;
    Py_ssize_t misses;
    if (!PyArg_ParseTuple(args, "ndK", &misses, &rate, &seed) || !has_predicted(self)) return NULL;
    FloatState state = mask_traps();
    ptrdiff_t drawn = rate > 0 ? draw_rows(self->batch.verdicts, self->rows, rate, seed) : 0;
    restore_traps(state);
    Py_CLEAR(self->packing);
    memset(self->tally, 0, sizeof self->tally);
    if (misses || drawn) list_rows(&self->batch, self->rows, self->tally);
    return PyLong_FromSsize_t(self->batch.count);
}

static PyObject *fused_choose_rest(FusedCall *self, PyObject *Py_UNUSED(nothing))
{
    if (!has_predicted(self)) return NULL;
    Py_CLEAR(self->packing);
    list_other_rows(&self->batch, self->rows);
    self->tally[ACCEPTED] = 0;
    return PyLong_FromSsize_t(self->batch.count);
}

/* The batch's rows of a field, as an array on buffer `i`. */
static PyObject *packed_like(PyArrayObject *field, npy_intp rows, PyObject *buffers, int i)
{
    npy_intp shape[NPY_MAXDIMS];
    memcpy(shape, PyArray_DIMS(field), PyArray_NDIM(field) * sizeof *shape);
    shape[0] = rows;
    char *memory = memory_of(buffers, i, rows * width_of(field) * PyArray_ITEMSIZE(field));
    if (!memory) return NULL;
    PyObject *array = PyArray_SimpleNewFromData(PyArray_NDIM(field), shape, PyArray_TYPE(field), memory);
    PyObject *owner = PyTuple_GET_ITEM(buffers, i);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) Py_CLEAR(array);
    return array;
}

static PyObject *fused_pack(FusedCall *self, PyObject *buffers)
{
    if (!has_predicted(self) || !(PyTuple_Check(buffers) || refuse("not a tuple"))) return NULL;
    Py_CLEAR(self->packing);
    PyObject *arrays = PyList_New(self->held);
    Column *next = self->packed;
    for (int i = 0; arrays && i < self->held; i++) {
        Column *first = next;
        PyObject *array = packed_like(self->fields[i], self->batch.count, buffers, i);
        if (!array) return Py_DECREF(arrays), NULL;
        PyList_SET_ITEM(arrays, i, array);
        /* Python code has run since the columns were counted, and could have reshaped a field. */
        if (first - self->packed + width_of(self->fields[i]) > self->columns_before[3]) break;
        next = find_columns((PyArrayObject *)array, first);
    }
    if (!arrays) return NULL;
    int same = next - self->packed == self->columns_before[3];
    for (int c = 0; same && c < self->columns_before[3]; c++)
        same = self->packed[c].single == self->given[c].single;
    if (!same) return Py_DECREF(arrays), refuse("a field changed its shape during the call"), NULL;
    for (int c = 0; c < self->columns_before[3]; c++)
        gather_column(self->packed[c], self->given[c], &self->batch);
    for (int c = 0; c < N_OUT(self); c++) self->computed[c] = self->packed[place_of(self, c)];
    self->packing = Py_NewRef(buffers);
    return arrays;
}

static PyObject *fused_matrix(FusedCall *self, PyObject *of_outputs)
{
    if (!has_packed(self)) return NULL;
    const Column *columns = of_outputs == Py_True ? self->computed : self->packed;
    npy_intp shape[2] = {self->batch.count, of_outputs == Py_True ? N_OUT(self) : N_IN(self)};
    int single = 1;
    for (int c = 0; c < shape[1]; c++) single &= columns[c].single;
    PyObject *matrix = PyArray_SimpleNew(2, shape, single ? NPY_FLOAT : NPY_DOUBLE);
    if (!matrix) return NULL;
    FloatState state = mask_traps();
    join_columns(PyArray_BYTES((PyArrayObject *)matrix), single, columns, (int)shape[1], shape[0]);
    restore_traps(state);
    return matrix;
}

static PyObject *fused_judge(FusedCall *self, PyObject *bounds)
{
    if (!has_packed(self)) return NULL;
    if (!PyBytes_Check(bounds) || PyBytes_GET_SIZE(bounds) != 16 * N_OUT(self))
        return refuse("the tolerance does not fit the outputs"), NULL;
    npy_intp shape[2] = {0, N_OUT(self)};
    for (ptrdiff_t i = 0; i < self->batch.count; i++)
        shape[0] += self->batch.verdicts[self->batch.index[i]] == (ACCEPTED | DRAWN);
    PyObject *ratios = PyArray_SimpleNew(2, shape, NPY_DOUBLE);
    if (!ratios) return NULL;
    FloatState state = mask_traps();
    ptrdiff_t violations = judge_audits(&self->batch, self->answers, self->computed, N_OUT(self),
                                        (const double *)PyBytes_AS_STRING(bounds),
                                        PyArray_DATA((PyArrayObject *)ratios));
    restore_traps(state);
    return Py_BuildValue("nN", violations, ratios);
}

static PyObject *fused_provenance(FusedCall *self, PyObject *args)
{
    long long call;
    unsigned int model;
    float rate;
    int whole;
    if (!PyArg_ParseTuple(args, "LIfp", &call, &model, &rate, &whole)) return NULL;
    PyObject *bytes = PyByteArray_FromStringAndSize(NULL, self->batch.count * sizeof(Provenance));
    for (ptrdiff_t i = 0; bytes && i < self->batch.count; i++) {
        const int verdict = self->batch.verdicts[self->batch.index[i]];
        ((Provenance *)PyByteArray_AS_STRING(bytes))[i] = (Provenance){
            call, model, !whole && verdict == (ACCEPTED | DRAWN) ? rate : 1,
            verdict ? verdict & ~DRAWN : FAILED_AUDIT, whole || verdict & DRAWN};
    }
    return bytes;
}

static PyObject *fused_scatter(FusedCall *self, PyObject *Py_UNUSED(nothing))
{
    if (!has_packed(self)) return NULL;
    for (int c = 0; c < N_OUT(self); c++)
        scatter_column(self->answers[c], self->computed[c], &self->batch);
    Py_RETURN_NONE;
}

static PyObject *fused_write_back(FusedCall *self, PyObject *Py_UNUSED(nothing))
{
    if (!has_predicted(self)) return NULL;
    /* In parts, so that the columns of a wide field share their cache lines. */
    const ptrdiff_t step = self->columns_before[3] > self->held ? 256 : self->rows;
    for (ptrdiff_t start = 0; start < self->rows; start += step)
        for (int c = 0; c < N_OUT(self); c++) {
            Column to = self->given[place_of(self, c)], from = self->answers[c];
            to.first = cell(&to, start), from.first = cell(&from, start);
            copy_column(to, from, self->rows - start < step ? self->rows - start : step);
        }
    Py_RETURN_NONE;
}

static PyObject *fused_rows(FusedCall *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSsize_t(self->rows);
}

static PyObject *fused_tally(FusedCall *self, void *Py_UNUSED(closure))
{
    return Py_BuildValue("nnnn", self->tally[0], self->tally[1], self->tally[2], self->tally[3]);
}

#define METHOD(name, flags) {#name, (PyCFunction)fused_##name, flags, NULL}
static PyMethodDef methods[] = {
    METHOD(predict, METH_VARARGS),    METHOD(choose, METH_VARARGS), METHOD(choose_rest, METH_NOARGS),
    METHOD(pack, METH_O),             METHOD(matrix, METH_O),       METHOD(judge, METH_O),
    METHOD(provenance, METH_VARARGS), METHOD(scatter, METH_NOARGS), METHOD(write_back, METH_NOARGS),
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef attributes[] = {
    {"rows", (getter)fused_rows, NULL, NULL, NULL},
    {"tally", (getter)fused_tally, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyTypeObject FusedCallType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ams.inference._kernel.FusedCall",
    .tp_basicsize = sizeof(FusedCall),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)fused_dealloc,
    .tp_methods = methods,
    .tp_getset = attributes,
};

static PyMethodDef functions[] = {
    {"fuse", (PyCFunction)(void (*)(void))fuse, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

int add_fused_call(PyObject *module)
{
    if (PyArray_ImportNumPyAPI() < 0 || PyModule_AddFunctions(module, functions) < 0) return -1;
    if (PyModule_AddIntMacro(module, SPARE_ROWS) < 0) return -1;
    return PyModule_AddType(module, &FusedCallType);
}
