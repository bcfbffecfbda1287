/* The binding's Python types. */
#ifndef AMS_PYTHON_TYPES_H
#define AMS_PYTHON_TYPES_H

#include "python/binding.h"

typedef struct {
    PyObject_HEAD LoadedModel *model;
} ModelObject;

typedef struct {
    PyObject_HEAD ActiveModel *active;
} ActiveModelObject;

typedef struct {
    PyObject_HEAD Executor *executor;
    bool native; /* whether a call of plain arrays may use the native operations */
} ExecutorObject;

extern PyTypeObject ModelType, ActiveModelType, ExecutorType, CallType, MonitorsType, SpoolType,
    CusumType;

/* A new reference: an object with a reference of its own to `active`, or None. */
PyObject *wrap_active_model(ActiveModel *active);

/* The functions of the module that need none of these types. */
extern PyMethodDef PLAIN_FUNCTIONS[];

#endif
