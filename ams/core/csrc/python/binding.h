/* What the files of the Python binding share. ams/core/binding.pyi describes what they offer. */
#ifndef AMS_BINDING_H
#define AMS_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "executor/executor.h"

/* The functions of ams/executor/process.py, which the core calls. NULL until that is imported. */
typedef struct {
    PyObject *log, *client_started, *find_python, *allocate, *call_physics;
} PythonHooks;

extern PythonHooks python_hooks;

/* Raises the core's last error, unless a Python exception is already on its way. Returns NULL. */
PyObject *raise_error(void);

/* None for the status 0, and otherwise the same. */
PyObject *none_or_error(int status);

/* For a callback that has raised: sets the core's last error, and returns its status. */
int python_failed(void);

/* Turns `owned` into a Python string, and frees it. Bytes that are not UTF-8 survive. */
PyObject *take_text(char *owned);

/* A converter for "O&", from `Settings.for_core()`. The strings are borrowed from that tuple. */
int parse_settings(PyObject *tuple, void *settings);

#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))(function), flags, NULL}
#define ATTRIBUTE(name, get, set) {name, (getter)(get), (setter)(set), NULL, NULL}

/* The start of a type's definition. */
#define TYPE(name, Struct)                                             \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "ams.core.binding." name, \
                                .tp_basicsize = sizeof(Struct)

#endif
