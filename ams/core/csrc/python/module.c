/* The module ams.core.binding, and the hooks through which the core reaches Python. */
#include <limits.h>

#include "client/monitors.h"
#include "client/world.h"
#include "executor/call.h"
#include "executor/process.h"
#include "python/types.h"
#include "uq/confidence.h"

/* Any thread may be here, with an exception on its way. A hook's own exception is only printed. */
static PyObject *call_hook(PyObject *hook, const char *format, ...)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *result = arguments ? PyObject_CallObject(hook, arguments) : NULL;
    if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        PyErr_Clear(), PyErr_SetInterrupt();
    if (PyErr_Occurred()) PyErr_WriteUnraisable(hook);
    Py_XDECREF(arguments);
    PyErr_Restore(type, error, traceback);
    return result;
}

static void log_to_python(LogLevel level, const char *message)
{
    if (!python_hooks.log || !Py_IsInitialized()) return;
    const PyGILState_STATE gil = PyGILState_Ensure();
    Py_XDECREF(call_hook(python_hooks.log, "(iy)", level, message));
    PyGILState_Release(gil);
}

static void *release_gil(void) { return PyGILState_Check() ? PyEval_SaveThread() : NULL; }

static void take_gil(void *state) { PyEval_RestoreThread(state); }

static void client_started(int rank, int ranks, bool supervised)
{
    Py_XDECREF(call_hook(python_hooks.client_started, "(iii)", rank, ranks, supervised));
}

static int find_python(char *python, char *site)
{
    if (!Py_IsInitialized()) return fail(AMS_ERROR_PYTHON, "the interpreter has been shut down");
    const PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *paths = call_hook(python_hooks.find_python, "()");
    if (paths) {
        snprintf(python, PATH_MAX, "%s", PyBytes_AS_STRING(PyTuple_GET_ITEM(paths, 0)));
        snprintf(site, PATH_MAX, "%s", PyBytes_AS_STRING(PyTuple_GET_ITEM(paths, 1)));
    }
    const int status = paths ? 0 : fail(AMS_ERROR_PYTHON, "Python does not know its own path");
    Py_XDECREF(paths);
    PyGILState_Release(gil);
    return status;
}

/* The owner is an array of bytes, which goes back to its allocator once nothing refers to it. */
static int allocate_buffer(Buffer *buffer, const char *use)
{
    PyObject *bytes =
        PyObject_CallFunction(python_hooks.allocate, "ns", (Py_ssize_t)buffer->bytes, use);
    Py_buffer view;
    if (!bytes || PyObject_GetBuffer(bytes, &view, PyBUF_WRITABLE)) {
        Py_XDECREF(bytes);
        return python_failed();
    }
    buffer->memory = view.buf;
    buffer->owner = bytes;
    PyBuffer_Release(&view);
    return 0;
}

static void release_buffer(Buffer *buffer) { Py_DECREF((PyObject *)buffer->owner); }

static PyObject *set_hooks(PyObject *Py_UNUSED(module), PyObject *args)
{
    PythonHooks hooks;
    if (!PyArg_ParseTuple(args, "OOOOO", &hooks.log, &hooks.client_started, &hooks.find_python,
                          &hooks.allocate, &hooks.call_physics))
        return NULL;
    Py_INCREF(args); /* which keeps them for good */
    python_hooks = hooks;
    Py_RETURN_NONE;
}

static PyObject *deliver(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    core_deliver();
    Py_RETURN_NONE;
}

static PyObject *allocators_changed(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    buffer_source.epoch++;
    Py_RETURN_NONE;
}

static PyMethodDef FUNCTIONS[] = {
    METHOD("set_hooks", set_hooks, METH_VARARGS),
    METHOD("deliver", deliver, METH_NOARGS),
    METHOD("allocators_changed", allocators_changed, METH_NOARGS),
    {0},
};

/* Takes over `value`. */
static int add_constant(PyObject *module, const char *name, PyObject *value)
{
    const int failed = PyModule_AddObjectRef(module, name, value);
    Py_XDECREF(value);
    return failed;
}

/* Takes over `item`. */
static PyObject *appended(PyObject *list, PyObject *item)
{
    if (list && (!item || PyList_Append(list, item))) Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

static int add_constants(PyObject *module)
{
    PyObject *sets = PyList_New(0), *steps = PyList_New(0), *bets = PyList_New(0),
             *edges = PyList_New(0);
    for (const InstructionSet *set = instruction_sets(); set->name; set++)
        sets = appended(sets, PyUnicode_FromString(set->name));
    for (const Step *step = STEPS_WITH_MODEL; step->name; step++)
        steps = appended(steps, PyUnicode_FromString(step->name));
    for (int bet = 0; bet < BETS; bet++) bets = appended(bets, PyFloat_FromDouble(bet_size(bet)));
    for (int i = 0; i < ERROR_BINS - 1; i++)
        edges = appended(edges, PyFloat_FromDouble(ERROR_EDGES[i]));
#define ADD_FLOAT(name) add_constant(module, #name, PyFloat_FromDouble(name))
#define ADD_INT(name) PyModule_AddIntConstant(module, #name, name)
    return add_constant(module, "INSTRUCTION_SETS", sets) | add_constant(module, "STEPS", steps) |
           add_constant(module, "BET_SIZES", bets) | add_constant(module, "ERROR_EDGES", edges) |
           ADD_FLOAT(MIN_RATE) | ADD_FLOAT(ACCEPT_NOTHING) | ADD_FLOAT(LARGEST_ERROR) |
           ADD_INT(GRACE) | ADD_INT(ERROR_COLUMNS) | ADD_INT(TIMING_SUMS) | ADD_INT(MAX_TAGS) |
           ADD_INT(DRAWN) | PyModule_AddStringMacro(module, SPLIT_WORLD_VARIABLE);
}

PyMODINIT_FUNC PyInit_binding(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "binding", .m_size = -1,
                                     .m_methods = FUNCTIONS};
    WITHOUT_TRAPS;
    core_start(&(Host){log_to_python, release_gil, take_gil, client_started, find_python,
                       .keeps_model_files = true},
               allocate_buffer, release_buffer);
    PyTypeObject *types[] = {&ModelType,    &ActiveModelType, &ExecutorType, &CallType,
                             &MonitorsType, &SpoolType,       &CusumType};
    PyObject *module = PyModule_Create(&definition);
    for (int i = 0; module && i < COUNT_OF(types); i++)
        if (PyModule_AddType(module, types[i])) Py_CLEAR(module);
    if (module && (PyModule_AddFunctions(module, PLAIN_FUNCTIONS) || add_constants(module)))
        Py_CLEAR(module);
    return module;
}
