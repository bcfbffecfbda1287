/* The type Call: the core's steps, with the array operations of ams/executor/call_ops.py. */
#include "python/types.h"

#include <structmember.h>

#include "base/clock.h"
#include "executor/call.h"

typedef struct {
    PyObject_HEAD Call call;
    CallOps ops;
    PyObject *executor;   /* NULL unless the call has begun and not ended */
    PyObject *operations; /* a module */
    bool in_step;
} CallObject;

static CallObject *object_of(Call *call)
{
    return (CallObject *)((char *)call - offsetof(CallObject, call));
}

/* Calls an operation with the call and further arguments. Returns its result, or NULL. */
#define OPERATE(call, name, format, ...)                                    \
    PyObject_CallMethod(object_of(call)->operations, name, "(O" format ")", \
                        object_of(call), ##__VA_ARGS__)

/* Drops an operation's result, and returns a status. */
static int status_of(PyObject *result, bool usable)
{
    Py_XDECREF(result);
    return result && usable ? 0 : python_failed();
}

/* Copies a contiguous array of so many bytes, unless `to` is NULL. */
static bool copy_array(void *to, PyObject *array, size_t bytes)
{
    Py_buffer view;
    if (!to) return true;
    if (PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)) return false;
    const bool fits = (size_t)view.len == bytes;
    if (fits)
        memcpy(to, view.buf, bytes);
    else
        PyErr_SetString(PyExc_ValueError, "an array does not fit the call's rows and fields");
    PyBuffer_Release(&view);
    return fits;
}

static int predict(Call *call)
{
    const int64_t began = monotonic_ns();
    PyObject *result = OPERATE(call, "predict", "");
    call->predict_ns = monotonic_ns() - began;
    return status_of(result, true);
}

static int exclude(Call *call, const double *boxes, int count)
{
    const Py_ssize_t bytes = 16 * (Py_ssize_t)count * call->model->adaptation->n_inputs;
    return status_of(OPERATE(call, "exclude", "y#i", boxes, bytes, count), true);
}

static int correct(Call *call) { return status_of(OPERATE(call, "correct", ""), true); }

static int mark_drawn(Call *call, const ptrdiff_t *rows, ptrdiff_t count)
{
    return status_of(OPERATE(call, "mark_drawn", "y#", rows, (Py_ssize_t)sizeof *rows * count),
                     true);
}

static int pack(Call *call, Batch *batch)
{
    const bool needs_inputs =
        call->route.collect || (call->model && (call->model->tolerance || call->smooth));
    PyObject *result = OPERATE(call, "pack", "ii", batch->kind, needs_inputs), *verdicts, *inputs;
    Py_ssize_t count;
    if (!result || !PyArg_ParseTuple(result, "nOO", &count, &verdicts, &inputs))
        return status_of(result, false);
    if (count < 1) return status_of(result, true);
    if (call_reserve_batch(call, batch, count)) return Py_DECREF(result), last_status();
    const size_t input_bytes =
        8 * (size_t)count * (size_t)((const Schema *)call->executor->schema)->n_inputs;
    return status_of(result, copy_array(batch->verdicts, verdicts, (size_t)count) &&
                                 copy_array(batch->inputs, inputs, input_bytes));
}

static int run_physics(Call *call, Batch *batch)
{
    return status_of(OPERATE(call, "run_physics", "i", batch->kind), true);
}

static int fetch_results(Call *call, Batch *batch)
{
    PyObject *result =
        OPERATE(call, "fetch_results", "iii", batch->kind, !!batch->predicted, !!batch->scores);
    PyObject *outputs, *predicted, *scores;
    const size_t count = (size_t)batch->count,
                 bytes = 8 * count * (size_t)((const Schema *)call->executor->schema)->n_outputs;
    return status_of(result, result &&
                                 PyArg_ParseTuple(result, "OOO", &outputs, &predicted, &scores) &&
                                 copy_array(batch->outputs, outputs, bytes) &&
                                 copy_array(batch->predicted, predicted, bytes) &&
                                 copy_array(batch->scores, scores, sizeof(float) * count));
}

static int help_other_ranks(Call *call)
{
    return status_of(OPERATE(call, "help_other_ranks", ""), true);
}

static int replace_results(Call *call, const ptrdiff_t *rows, ptrdiff_t count, const double *values)
{
    const Py_ssize_t row_bytes = 8 * ((const Schema *)call->executor->schema)->n_outputs;
    return status_of(OPERATE(call, "replace_results", "y#y#", rows,
                             (Py_ssize_t)sizeof *rows * count, values, row_bytes * count),
                     true);
}

static int scatter(Call *call) { return status_of(OPERATE(call, "scatter", ""), true); }

static int keep_rows(Call *call, const Batch *batch)
{
    const Py_ssize_t bytes = (Py_ssize_t)sizeof(Provenance) * batch->count;
    return status_of(OPERATE(call, "keep_rows", "iy#", batch->kind, batch->provenance, bytes),
                     true);
}

static PyObject *py_begin(CallObject *self, PyObject *args)
{
    ExecutorObject *executor;
    PyObject *operations;
    Py_ssize_t rows;
    long long began;
    int precomputed, on_device, corrects, balanced;
    if (!PyArg_ParseTuple(args, "O!OnLpppp", &ExecutorType, &executor, &operations, &rows, &began,
                          &precomputed, &on_device, &corrects, &balanced))
        return NULL;
    if (self->operations || !executor->executor->schema || rows < 0)
        return PyErr_Format(PyExc_ValueError,
                            "a call begins once, and needs an executor with fields");
    self->operations = Py_NewRef(operations);
    self->ops = (CallOps){predict,
                          exclude,
                          correct,
                          mark_drawn,
                          pack,
                          run_physics,
                          fetch_results,
                          balanced ? help_other_ranks : NULL,
                          replace_results,
                          scatter,
                          keep_rows};
    call_init(&self->call, &self->ops, executor->executor, rows, began);
    self->call.on_device = on_device, self->call.corrects = corrects;
    WITHOUT_TRAPS;
    if (call_begin(&self->call, precomputed)) return raise_error();
    self->executor = Py_NewRef(executor);
    Py_RETURN_NONE;
}

static bool is_between_steps(const CallObject *self)
{
    return (self->executor && !self->in_step) ||
           PyErr_Format(PyExc_ValueError, "the call is inside a step, or is over");
}

static const Step *find_step(const Step *steps, const char *name)
{
    while (steps->name && strcmp(steps->name, name)) steps++;
    return steps->name ? steps : NULL;
}

static PyObject *py_step(CallObject *self, PyObject *text)
{
    Call *call = &self->call;
    const char *name = PyUnicode_AsUTF8(text);
    if (!name || !is_between_steps(self)) return NULL;
    const Step *step = find_step(STEPS_WITHOUT_MODEL, name);
    if (step && !call->n_batches)
        call_use_model(call, NULL); /* a policy may leave a model unused */
    else if (!(step = call->model && call->rows ? find_step(STEPS_WITH_MODEL, name) : NULL))
        return PyErr_Format(PyExc_ValueError, "this call cannot take the step %s now", name);
    self->in_step = true;
    call->host_floats = mask_traps();
    const int status = step->run(call);
    restore_traps(call->host_floats);
    self->in_step = false;
    return none_or_error(status);
}

static PyObject *py_store(CallObject *self, PyObject *args)
{
    Py_buffer inputs, outputs, provenance;
    int single_inputs, single_outputs;
    if (!is_between_steps(self) || !PyArg_ParseTuple(args, "y*y*y*pp", &inputs, &outputs,
                                                     &provenance, &single_inputs, &single_outputs))
        return NULL;
    const Schema *schema = self->call.executor->schema;
    const Rows rows = {provenance.len / (Py_ssize_t)sizeof(Provenance),
                       schema->n_inputs,
                       schema->n_outputs,
                       inputs.buf,
                       outputs.buf,
                       provenance.buf,
                       single_inputs,
                       single_outputs};
    const bool fit = inputs.len == 8 * rows.count * rows.n_inputs &&
                     outputs.len == 8 * rows.count * rows.n_outputs;
    WITHOUT_TRAPS;
    if (fit) call_store_rows(&self->call, &rows);
    PyBuffer_Release(&inputs), PyBuffer_Release(&outputs), PyBuffer_Release(&provenance);
    return fit ? Py_NewRef(Py_None)
               : PyErr_Format(PyExc_ValueError, "the collected rows do not fit the fields");
}

static void end(CallObject *self, bool failed)
{
    WITHOUT_TRAPS;
    call_end(&self->call, failed);
    self->call.model = NULL;
    Py_CLEAR(self->executor);
}

static PyObject *py_end(CallObject *self, PyObject *failed)
{
    if (!is_between_steps(self)) return NULL;
    end(self, failed == Py_True);
    Py_RETURN_NONE;
}

static void call_object_free(CallObject *self)
{
    if (self->executor) end(self, true);
    Py_XDECREF(self->operations);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_serving(CallObject *self, void *Py_UNUSED(closure))
{
    return wrap_active_model(self->call.model);
}

static int set_serving(CallObject *self, PyObject *value, void *Py_UNUSED(closure))
{
    if (!is_between_steps(self)) return -1;
    if (self->call.n_batches || !value ||
        (value != Py_None && !PyObject_TypeCheck(value, &ActiveModelType)))
        return PyErr_SetString(PyExc_ValueError,
                               "a call takes an ActiveModel or None, before its steps"),
               -1;
    WITHOUT_TRAPS;
    call_use_model(&self->call, value == Py_None ? NULL : ((ActiveModelObject *)value)->active);
    return 0;
}

static PyObject *get_failed(CallObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(self->call.judgement.finding != AUDITS_PASS);
}

#define MEMBER(name, member, type, flags) \
    {name, type, offsetof(CallObject, call.member), flags, NULL}

PyTypeObject CallType = {
    TYPE("Call", CallObject),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)call_object_free,
    .tp_methods = (PyMethodDef[]){METHOD("begin", py_begin, METH_VARARGS),
                                  METHOD("step", py_step, METH_O),
                                  METHOD("store", py_store, METH_VARARGS),
                                  METHOD("end", py_end, METH_O),
                                  {0}},
    .tp_getset = (PyGetSetDef[]){ATTRIBUTE("serving", get_serving, set_serving),
                                 ATTRIBUTE("failed", get_failed, NULL),
                                 {0}},
    .tp_members = (PyMemberDef[]){MEMBER("rows", rows, T_PYSSIZET, READONLY),
                                  MEMBER("threshold", threshold, T_DOUBLE, READONLY),
                                  MEMBER("smooth", smooth, T_BOOL, READONLY),
                                  MEMBER("rate", rate, T_DOUBLE, READONLY),
                                  MEMBER("audits", audits, T_PYSSIZET, READONLY),
                                  MEMBER("violations", violations, T_PYSSIZET, READONLY),
                                  MEMBER("predict_ns", predict_ns, T_LONGLONG, READONLY),
                                  MEMBER("physics_ns", physics_ns, T_LONGLONG, 0),
                                  MEMBER("misses", misses, T_PYSSIZET, 0),
                                  MEMBER("excluded", excluded, T_PYSSIZET, 0),
                                  MEMBER("collecting", route.collect, T_BOOL, 0),
                                  {0}},
};
