/* What the files of libams_engine.so share. They run Python inside a compiled program, the host. */
#ifndef AMS_INTERPRETER_H
#define AMS_INTERPRETER_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <fenv.h>

#include "engine.h"

/* What a thread saves when it enters Python, where it holds the GIL and has the default
   floating-point environment. */
typedef struct {
    PyGILState_STATE gil;
    fenv_t floats; /* the host's */
    int threads;   /* the host's number of OpenMP threads */
    PyThreadState *paused;
} PythonEntry;

int start(const char *python, const char *site, char *message);

int enter(PythonEntry *entry, char *message);
void leave(PythonEntry *entry);

/* Between these two, the thread has released the GIL and has the host's environment, for the
   physics. */
void pause_entry(PythonEntry *entry);
void resume_entry(PythonEntry *entry);

/* A function of bridge.py, which is imported at the first use. NULL with an exception set. */
PyObject *bridge_function(const char *name);

/* Takes the pending exception, and returns its AMSStatus. */
int explain(char *message);

int execute(const Request *request, int *code, char *message);

#endif
