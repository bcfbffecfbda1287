/* Calls bridge.py, and turns its results and exceptions into C's. */
#include "interpreter.h"

static PyObject *bridge;

PyObject *bridge_function(const char *name)
{
    if (!bridge && !(bridge = PyImport_ImportModule("ams.compiled.bridge"))) return NULL;
    return PyObject_GetAttrString(bridge, name);
}

int explain(char *message)
{
    PyObject *type, *error, *traceback, *words = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    int status = AMS_ERROR_PYTHON;
    const char *text = "";
    if (bridge) {
        words = PyObject_CallMethod(bridge, "explain", "O", error);
        if (words && PyArg_ParseTuple(words, "iy", &status, &text))
            snprintf(message, MESSAGE_BYTES, "%s", text);
    } else if ((words = PyObject_Str(error)) && (text = PyUnicode_AsUTF8(words))) {
        snprintf(message, MESSAGE_BYTES, "Python cannot import AMS: %s", text);
    }
    if (PyErr_Occurred()) snprintf(message, MESSAGE_BYTES, "%s", PyExceptionClass_Name(type));
    PyErr_Clear();
    if (type == PyExc_KeyboardInterrupt) PyErr_SetInterrupt(); /* it was meant for the host */
    Py_XDECREF(words);
    Py_XDECREF(traceback);
    Py_XDECREF(error);
    Py_XDECREF(type);
    return status;
}

static int keep(PyObject *value, Result *result, char *message)
{
    if (!result->bytes) {
        result->number = PyLong_AsLongLong(value);
        return PyErr_Occurred() ? explain(message) : AMS_SUCCESS;
    }
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(value, &bytes, &size) < 0) return explain(message);
    if ((size_t)size > result->size) {
        snprintf(message, MESSAGE_BYTES, "the name needs %zd bytes, but size is %zu", size,
                 result->size);
        return AMS_ERROR_INPUT;
    }
    memcpy(result->bytes, bytes, (size_t)size);
    return AMS_SUCCESS;
}

static int call(const char *name, Result *result, const char *format, va_list values, char *message)
{
    PythonEntry entry;
    int status = enter(&entry, message);
    if (status) return status;
    PyObject *function = bridge_function(name);
    PyObject *arguments = function ? Py_VaBuildValue(format, values) : NULL;
    PyObject *value = arguments ? PyObject_CallObject(function, arguments) : NULL;
    if (!value)
        status = explain(message);
    else if (result)
        status = keep(value, result, message);
    Py_XDECREF(value);
    Py_XDECREF(arguments);
    Py_XDECREF(function);
    leave(&entry);
    return status;
}

__attribute__((visibility("default"))) const Engine ams_engine = {start, call, execute};
