/* The types Executor and Monitors. */
#include "base/clock.h"
#include "base/host.h"
#include "base/processor.h"
#include "python/arrays.h"
#include "python/types.h"

/* What the interpreter adds to a call with a model, from the decorator to the core. */
#define PYTHON_CALL_SECONDS 15e-6

static PyObject *executor_object_new(PyTypeObject *type, PyObject *args,
                                     PyObject *Py_UNUSED(keywords))
{
    ExecutorConfig config = {.call_seconds = PYTHON_CALL_SECONDS};
    Settings settings;
    const char *tolerance_json;
    PyObject *given;
    int store_data, smooth, may_skip, native;
    if (!PyArg_ParseTuple(args, "sO&zdOzpppp", &config.domain, parse_settings, &settings,
                          &tolerance_json, &config.threshold, &given, &config.given_name,
                          &store_data, &smooth, &may_skip, &native))
        return NULL;
    config.given = PyObject_TypeCheck(given, &ModelType) ? ((ModelObject *)given)->model : NULL;
    config.store_data = store_data, config.may_skip = may_skip, config.smooth = smooth;
    OWNED_JSON *json = tolerance_json ? json_parse(tolerance_json, strlen(tolerance_json)) : NULL;
    Tolerance *tolerance = json ? tolerance_from_json(json) : NULL;
    config.tolerance = tolerance;
    Executor *executor = tolerance || !tolerance_json ? executor_open(&config, &settings) : NULL;
    tolerance_free(tolerance);
    if (!executor) return raise_error();
    ExecutorObject *self = (ExecutorObject *)type->tp_alloc(type, 0);
    if (!self) return executor_release(executor), NULL;
    self->executor = executor, self->native = native;
    return (PyObject *)self;
}

static void executor_object_free(ExecutorObject *self)
{
    executor_release(self->executor);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *py_bind(ExecutorObject *self, PyObject *args)
{
    const char *schema;
    return PyArg_ParseTuple(args, "s", &schema)
               ? none_or_error(executor_bind(self->executor, schema))
               : NULL;
}

static PyObject *py_execute(ExecutorObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 1 + KINDS && count != 2 + KINDS)
        return PyErr_Format(PyExc_TypeError,
                            "execute takes the physics, three lists of fields and a time");
    if (!self->native) Py_RETURN_FALSE;
    const int64_t began = count == 2 + KINDS ? PyLong_AsLongLong(args[1 + KINDS]) : monotonic_ns();
    return began == -1 && PyErr_Occurred()
               ? NULL
               : execute_arrays(self->executor, args[0], args + 1, began);
}

static PyObject *py_call_directly(ExecutorObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyTuple_Check(args[1]) || !PyDict_Check(args[2]))
        return PyErr_Format(PyExc_TypeError, "call_directly takes a function, a tuple and a dict");
    return call_directly(self->executor, args[0], args[1], args[2]);
}

static PyObject *py_count_direct_call(ExecutorObject *self, PyObject *args)
{
    long long rows, nanoseconds;
    int skipped;
    if (!PyArg_ParseTuple(args, "LLp", &rows, &nanoseconds, &skipped)) return NULL;
    executor_count_direct_call(self->executor, rows, nanoseconds, skipped);
    Py_RETURN_NONE;
}

static PyObject *py_counters(ExecutorObject *self, PyObject *Py_UNUSED(nothing))
{
    WITHOUT_TRAPS;
    Counters counters = {0};
    Text text = {0};
    executor_counters(self->executor, &counters);
    append(&text, "{");
    append_counters_json(&text, &counters);
    append(&text, "}");
    counters_free(&counters);
    return take_text(text.data);
}

static PyObject *py_stored_schema(ExecutorObject *self, PyObject *Py_UNUSED(nothing))
{
    const Channel *channel = self->executor->channel;
    lock_core();
    char *text = channel && channel->schema_json ? duplicate_text(channel->schema_json) : NULL;
    unlock_core();
    return take_text(text);
}

#define PLAIN_METHOD(name, statement)                                              \
    static PyObject *py_##name(ExecutorObject *self, PyObject *Py_UNUSED(nothing)) \
    {                                                                              \
        statement;                                                                 \
        Py_RETURN_NONE;                                                            \
    }

PLAIN_METHOD(drop_given_model, executor_drop_given_model(self->executor))
PLAIN_METHOD(release_buffers, executor_release_buffers(self->executor))
PLAIN_METHOD(close, executor_close(self->executor, true))

static PyObject *py_hold(ExecutorObject *self, PyObject *smooth)
{
    executor_hold(self->executor, smooth == Py_True);
    Py_RETURN_NONE;
}

static PyObject *py_release_hold(ExecutorObject *self, PyObject *Py_UNUSED(nothing))
{
    return PyBool_FromLong(executor_release_hold(self->executor));
}

static PyObject *get_gate_changes(ExecutorObject *self, void *Py_UNUSED(closure))
{
    lock_core();
    const unsigned changes = self->executor->gate_changes;
    unlock_core();
    return PyLong_FromUnsignedLong(changes);
}

static PyObject *get_in_debt(ExecutorObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(self->executor->in_debt);
}

static PyObject *get_has_shipped_model(ExecutorObject *self, void *Py_UNUSED(closure))
{
    WITH_CORE_LOCK;
    return PyBool_FromLong(self->executor->shipped != NULL);
}

static PyObject *get_closed(ExecutorObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(self->executor->closed);
}

PyTypeObject ExecutorType = {
    TYPE("Executor", ExecutorObject),
    .tp_new = executor_object_new,
    .tp_dealloc = (destructor)executor_object_free,
    .tp_methods = (PyMethodDef[]){METHOD("bind", py_bind, METH_VARARGS),
                                  METHOD("execute", py_execute, METH_FASTCALL),
                                  METHOD("call_directly", py_call_directly, METH_FASTCALL),
                                  METHOD("count_direct_call", py_count_direct_call, METH_VARARGS),
                                  METHOD("counters", py_counters, METH_NOARGS),
                                  METHOD("stored_schema", py_stored_schema, METH_NOARGS),
                                  METHOD("drop_given_model", py_drop_given_model, METH_NOARGS),
                                  METHOD("release_buffers", py_release_buffers, METH_NOARGS),
                                  METHOD("hold", py_hold, METH_O),
                                  METHOD("release_hold", py_release_hold, METH_NOARGS),
                                  METHOD("close", py_close, METH_NOARGS),
                                  {0}},
    .tp_getset = (PyGetSetDef[]){ATTRIBUTE("in_debt", get_in_debt, NULL),
                                 ATTRIBUTE("gate_changes", get_gate_changes, NULL),
                                 ATTRIBUTE("closed", get_closed, NULL),
                                 ATTRIBUTE("has_shipped_model", get_has_shipped_model, NULL),
                                 {0}},
};

typedef struct {
    PyObject_HEAD RankClient *client;
} MonitorsObject;

static PyObject *monitors_object_new(PyTypeObject *type, PyObject *args,
                                     PyObject *Py_UNUSED(keywords))
{
    WITHOUT_TRAPS;
    Settings settings;
    if (!PyArg_ParseTuple(args, "O&", parse_settings, &settings)) return NULL;
    MonitorsObject *self = (MonitorsObject *)type->tp_alloc(type, 0);
    if (self) self->client = client_for_monitors(&settings);
    return (PyObject *)self;
}

static PyObject *py_add(MonitorsObject *self, PyObject *args)
{
    const char *tag;
    Py_ssize_t length;
    double amount;
    int timer;
    if (!PyArg_ParseTuple(args, "py#d", &timer, &tag, &length, &amount)) return NULL;
    client_add_reading(self->client, timer, tag, amount);
    Py_RETURN_NONE;
}

PyTypeObject MonitorsType = {
    TYPE("Monitors", MonitorsObject),
    .tp_new = monitors_object_new,
    .tp_methods = (PyMethodDef[]){METHOD("add", py_add, METH_VARARGS), {0}},
};
