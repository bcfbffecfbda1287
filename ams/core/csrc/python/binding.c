#include "python/binding.h"

PythonHooks python_hooks;

static PyObject *decode(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

PyObject *raise_error(void)
{
    if (PyErr_Occurred()) return NULL;
    const int status = last_status();
    const char *name = status == AMS_ERROR_INPUT ? "InputError"
                       : status == ERROR_FORMAT  ? "FormatError"
                                                 : "AMSError";
    PyObject *message = decode(last_error());
    PyObject *errors = message ? PyImport_ImportModule("ams.errors") : NULL;
    PyObject *type = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (type) PyErr_SetObject(type, message);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

PyObject *none_or_error(int status) { return status ? raise_error() : Py_NewRef(Py_None); }

int python_failed(void) { return fail(AMS_ERROR_OTHER, "a Python function has raised"); }

PyObject *take_text(char *owned)
{
    PyObject *text = owned ? decode(owned) : Py_NewRef(Py_None);
    free(owned);
    return text;
}

int parse_settings(PyObject *tuple, void *address)
{
    Settings *s = address;
    int mode;
    if (!PyArg_Parse(tuple, "(yyyyyyddiii)", &s->store, &s->broker, &s->namespace_name, &s->spool,
                     &s->run, &s->kernel, &s->spool_bytes, &s->collect_rate, &mode, &s->rank,
                     &s->ranks))
        return 0;
    s->mode = (Mode)mode;
    return 1;
}
