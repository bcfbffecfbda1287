/* The types Model and ActiveModel. */
#include "base/host.h"
#include "base/processor.h"
#include "python/types.h"

static PyObject *wrap_model(LoadedModel *model)
{
    ModelObject *self = model ? PyObject_New(ModelObject, &ModelType) : NULL;
    if (self) return self->model = model, (PyObject *)self;
    model_release(model);
    return raise_error();
}

static PyObject *py_decode(PyObject *Py_UNUSED(type), PyObject *args)
{
    char *bytes, *kernel;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#s", &bytes, &size, &kernel)) return NULL;
    return wrap_model(model_decode((Bytes){bytes, (size_t)size}, kernel));
}

static PyObject *py_external(PyObject *Py_UNUSED(type), PyObject *args)
{
    unsigned long long identity;
    return PyArg_ParseTuple(args, "K", &identity) ? wrap_model(model_external(identity)) : NULL;
}

static void model_object_free(ModelObject *self)
{
    model_release(self->model);
    PyObject_Free(self);
}

/* The buffers that a call of the kernel holds, to release at its end. */
typedef struct {
    Py_buffer *views;
    Py_ssize_t count;
} Views;

static bool refuse(const char *problem)
{
    return PyErr_SetString(PyExc_ValueError, problem), false;
}

static bool view_columns(PyObject *fields, int flags, Py_ssize_t rows, int wanted, Column *columns,
                         Views *held)
{
    int found = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(fields); i++) {
        Py_buffer *view = &held->views[held->count];
        if (PyObject_GetBuffer(PyList_GET_ITEM(fields, i), view, flags) < 0) return false;
        held->count++;
        const char *format = view->format + (view->format[0] == '=' || view->format[0] == '@');
        if (strcmp(format, "f") && strcmp(format, "d")) return refuse("a field is not of floats");
        if (view->ndim < 1 || view->ndim > 2 || view->shape[0] != rows)
            return refuse("a field is not [rows] or [rows, columns]");
        const Py_ssize_t width = view->ndim == 2 ? view->shape[1] : 1;
        if (width > wanted - found) return refuse("the fields have too many columns");
        for (Py_ssize_t c = 0; c < width; c++)
            columns[found++] = (Column){(char *)view->buf + (c ? c * view->strides[1] : 0),
                                        view->strides[0], *format == 'f' ? AMS_SINGLE : AMS_DOUBLE};
    }
    return found == wanted || refuse("the fields have too few columns");
}

/* Predicts if the call has verdicts, and otherwise remembers. Returns the misses, or -1 with an
   exception. */
static ptrdiff_t run_kernel(LoadedModel *model, PyObject *inputs, PyObject *outputs,
                            KernelCall call)
{
    if (!model->schema) return refuse("the core cannot run this model"), -1;
    const int n_in = model->network.n_in, n_out = model->network.n_out;
    OWNED Py_buffer *views =
        new_array((size_t)(PyList_GET_SIZE(inputs) + PyList_GET_SIZE(outputs)), sizeof *views);
    OWNED Column *columns = new_array((size_t)(n_in + n_out), sizeof *columns);
    OWNED float *scratch = call.scratch = aligned_alloc(64, scratch_bytes(&model->network));
    Views held = {views, 0};
    ptrdiff_t misses = -1;
    call.inputs = columns, call.outputs = columns + n_in;
    if (!scratch) {
        PyErr_NoMemory();
    } else if (view_columns(inputs, PyBUF_RECORDS_RO, call.rows, n_in, columns, &held) &&
               view_columns(outputs, call.verdicts ? PyBUF_RECORDS : PyBUF_RECORDS_RO, call.rows,
                            n_out, columns + n_in, &held)) {
        BLOCKING;
        WITHOUT_TRAPS;
        misses = call.verdicts ? model_predict(model, &call) : (model_remember(model, &call), 0);
    }
    while (held.count) PyBuffer_Release(&views[--held.count]);
    return misses;
}

static PyObject *py_predict(ModelObject *self, PyObject *args)
{
    PyObject *inputs, *outputs;
    Py_buffer verdicts, scores;
    double threshold;
    int smooth = false;
    if (!PyArg_ParseTuple(args, "O!O!dw*w*|p", &PyList_Type, &inputs, &PyList_Type, &outputs,
                          &threshold, &verdicts, &scores, &smooth))
        return NULL;
    const KernelCall call = {verdicts.len, .threshold = threshold, .verdicts = verdicts.buf,
                             .scores = scores.buf, .smooth = smooth};
    const bool fit = scores.len == call.rows * (Py_ssize_t)sizeof(float) ||
                     refuse("verdicts and scores differ in length");
    const ptrdiff_t misses = fit ? run_kernel(self->model, inputs, outputs, call) : -1;
    PyBuffer_Release(&verdicts);
    PyBuffer_Release(&scores);
    return misses < 0 ? NULL : PyLong_FromSsize_t(misses);
}

static PyObject *py_remember(ModelObject *self, PyObject *args)
{
    PyObject *given, *computed;
    if (!PyArg_ParseTuple(args, "OO", &given, &computed)) return NULL;
    const KernelCall call = {.rows = PyObject_Length(given)};
    if (call.rows < 0) return NULL;
    PyObject *inputs = Py_BuildValue("[O]", given), *outputs = Py_BuildValue("[O]", computed);
    const bool failed = !inputs || !outputs || run_kernel(self->model, inputs, outputs, call) < 0;
    Py_XDECREF(inputs);
    Py_XDECREF(outputs);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *get_file(ModelObject *self, void *Py_UNUSED(closure))
{
    return PyBytes_FromStringAndSize(self->model->file.data, (Py_ssize_t)self->model->file.size);
}

PyTypeObject ModelType = {
    TYPE("Model", ModelObject),
    .tp_dealloc = (destructor)model_object_free,
    .tp_methods = (PyMethodDef[]){METHOD("decode", py_decode, METH_VARARGS | METH_STATIC),
                                  METHOD("external", py_external, METH_VARARGS | METH_STATIC),
                                  METHOD("predict", py_predict, METH_VARARGS),
                                  METHOD("remember", py_remember, METH_VARARGS),
                                  {0}},
    .tp_getset = (PyGetSetDef[]){ATTRIBUTE("file", get_file, NULL), {0}},
};

PyObject *wrap_active_model(ActiveModel *active)
{
    if (!active) Py_RETURN_NONE;
    ActiveModelObject *self = PyObject_New(ActiveModelObject, &ActiveModelType);
    if (!self) return NULL;
    WITH_CORE_LOCK;
    self->active = active_model_retain(active);
    return (PyObject *)self;
}

static void active_object_free(ActiveModelObject *self)
{
    lock_core();
    active_model_release(self->active);
    unlock_core();
    PyObject_Free(self);
}

static PyObject *py_exact_rows(ActiveModelObject *self, PyObject *args)
{
    long long known;
    if (!PyArg_ParseTuple(args, "L", &known)) return NULL;
    const Adaptation *adaptation = self->active->adaptation;
    if (!adaptation || !model_neighbours(self->active->model)) Py_RETURN_NONE;
    lock_core();
    const long long total = adaptation->total, added = known < total ? total - known : 0;
    const int count = added < adaptation->count ? (int)added : adaptation->count;
    const Py_ssize_t input_bytes = 8 * (Py_ssize_t)count * adaptation->n_inputs;
    const Py_ssize_t output_bytes = 8 * (Py_ssize_t)count * adaptation->n_outputs;
    OWNED double *inputs = new_array((size_t)input_bytes, 1),
                 *outputs = new_array((size_t)output_bytes, 1);
    adaptation_copy_rows(adaptation, count, inputs, outputs);
    unlock_core();
    return count ? Py_BuildValue("(Ly#y#)", total, inputs, input_bytes, outputs, output_bytes)
                 : Py_NewRef(Py_None);
}

#define GETTER(name, value)                                                        \
    static PyObject *get_##name(ActiveModelObject *self, void *Py_UNUSED(closure)) \
    {                                                                              \
        LoadedModel *model = self->active->model;                                  \
        return value;                                                              \
    }

GETTER(model, wrap_model(model_retain(model)))
GETTER(serial, PyLong_FromUnsignedLongLong(model->serial))
GETTER(version, PyLong_FromUnsignedLong(model->version))
GETTER(sequence, PyLong_FromUnsignedLongLong(model->sequence))
GETTER(withdrawn, PyBool_FromLong(model->withdrawn))
GETTER(external, PyBool_FromLong(!model->schema))

PyTypeObject ActiveModelType = {
    TYPE("ActiveModel", ActiveModelObject),
    .tp_dealloc = (destructor)active_object_free,
    .tp_methods = (PyMethodDef[]){METHOD("exact_rows", py_exact_rows, METH_VARARGS), {0}},
    .tp_getset = (PyGetSetDef[]){ATTRIBUTE("model", get_model, NULL),
                                 ATTRIBUTE("serial", get_serial, NULL),
                                 ATTRIBUTE("version", get_version, NULL),
                                 ATTRIBUTE("sequence", get_sequence, NULL),
                                 ATTRIBUTE("withdrawn", get_withdrawn, NULL),
                                 ATTRIBUTE("external", get_external, NULL),
                                 {0}},
};
