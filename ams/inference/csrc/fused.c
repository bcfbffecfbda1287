/* The steps of an ordinary call, and their Python face. */
#include "fused.h"

#include "machine.h"

/* Between columns of answers, or at a power of two all would fall into one set of the cache. */
#define SPARE_ROWS 8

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
    self->batch = (Batch){(ptrdiff_t *)notes, 0, (uint8_t *)notes + rows * 12,
                          (float *)(notes + rows * 8)};
    for (int c = 0; c < N_OUT(self); c++) {
        const int single = self->given[place_of(self, c)].single;
        self->answers[c] = (Column){next, single ? 4 : 8, single};
        next += (rows + SPARE_ROWS) * self->answers[c].stride;
    }
    Call call = {rows, self->given, self->answers, threshold, self->batch.verdicts,
                 self->batch.scores, NULL};
    ptrdiff_t misses = run_kernel(kernel, call);
    if (misses < 0) return NULL;
    self->room = Py_NewRef(room);
    return PyLong_FromSsize_t(misses);
}

static int has_predicted(const FusedCall *self) { return self->room || refuse("predict first"); }

static int has_packed(const FusedCall *self) { return self->packing || refuse("pack first"); }

static PyObject *fused_exclude(FusedCall *self, PyObject *boxes)
{
    PyArrayObject *array = (PyArrayObject *)boxes;
    if (!has_predicted(self)) return NULL;
    if (!PyArray_Check(boxes) || !PyArray_ISCARRAY_RO(array) || PyArray_TYPE(array) != NPY_DOUBLE ||
        PyArray_NDIM(array) != 3 || PyArray_DIM(array, 1) != 2 || PyArray_DIM(array, 2) != N_IN(self))
        return refuse("the boxes do not fit the inputs"), NULL;
    Py_CLEAR(self->packing);
    self->batch.count = 0;
    FloatState state = mask_traps();
    const ptrdiff_t excluded = exclude_rows(&self->batch, self->rows, self->given, N_IN(self),
                                            PyArray_DATA(array), PyArray_DIM(array, 0));
    restore_traps(state);
    return PyLong_FromSsize_t(excluded);
}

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

static PyObject *fused_pack(FusedCall *self, PyObject *buffers)
{
    if (!has_predicted(self) || !(PyTuple_Check(buffers) || refuse("not a tuple"))) return NULL;
    Py_CLEAR(self->packing);
    PyObject *arrays = lay_out_batch(self, buffers);
    if (!arrays) return NULL;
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

static int fits_outputs(const FusedCall *self, PyObject *bounds)
{
    return (PyBytes_Check(bounds) && PyBytes_GET_SIZE(bounds) == 16 * N_OUT(self)) ||
           refuse("the tolerance does not fit the outputs");
}

static PyObject *fused_compare(FusedCall *self, PyObject *bounds)
{
    if (!has_packed(self) || !fits_outputs(self, bounds)) return NULL;
    PyObject *compared = PyArray_SimpleNew(2, ((npy_intp[]){self->batch.count, 2}), NPY_DOUBLE);
    if (!compared) return NULL;
    FloatState state = mask_traps();
    compare_rows(&self->batch, self->answers, self->computed, N_OUT(self),
                 (const double *)PyBytes_AS_STRING(bounds),
                 PyArray_DATA((PyArrayObject *)compared));
    restore_traps(state);
    return compared;
}

static PyObject *fused_judge(FusedCall *self, PyObject *bounds)
{
    if (!has_packed(self) || !fits_outputs(self, bounds)) return NULL;
    npy_intp shape[2] = {0, N_IN(self) + 2 * N_OUT(self)};
    for (ptrdiff_t i = 0; i < self->batch.count; i++)
        shape[0] += self->batch.verdicts[self->batch.index[i]] == (ACCEPTED | DRAWN);
    PyObject *table = PyArray_SimpleNew(2, shape, NPY_DOUBLE);
    if (!table) return NULL;
    FloatState state = mask_traps();
    ptrdiff_t violations = judge_audits(
        &self->batch, self->given, N_IN(self), self->answers, self->computed, N_OUT(self),
        (const double *)PyBytes_AS_STRING(bounds), PyArray_DATA((PyArrayObject *)table));
    restore_traps(state);
    return Py_BuildValue("nN", violations, table);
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
    METHOD(predict, METH_VARARGS),
    METHOD(exclude, METH_O),
    METHOD(choose, METH_VARARGS),
    METHOD(choose_rest, METH_NOARGS),
    METHOD(pack, METH_O),
    METHOD(matrix, METH_O),
    METHOD(judge, METH_O),
    METHOD(compare, METH_O),
    METHOD(provenance, METH_VARARGS),
    METHOD(scatter, METH_NOARGS),
    METHOD(write_back, METH_NOARGS),
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef attributes[] = {
    {"rows", (getter)fused_rows, NULL, NULL, NULL},
    {"tally", (getter)fused_tally, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

PyTypeObject FusedCallType = {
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
