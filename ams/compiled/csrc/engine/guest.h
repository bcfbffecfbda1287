/* What the files of libams_engine.so share. Python is a guest in the host's process. */
#ifndef AMS_GUEST_H
#define AMS_GUEST_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <fenv.h>

#include "engine.h"

/* A thread's stay in Python: it holds the GIL, and has the default floating-point environment. */
typedef struct {
    PyGILState_STATE gil;
    fenv_t floats; /* the host's */
    int threads;   /* likewise, for OpenMP */
    PyThreadState *paused;
} Visit;

int start(const char *python, const char *site, char *message);

int enter(Visit *visit, char *message);
void leave(Visit *visit);

/* Between these two, the thread is the host's again. */
void pause_visit(Visit *visit);
void resume_visit(Visit *visit);

/* A function of bridge.py, which is imported at the first use. NULL with an exception set. */
PyObject *bridge_function(const char *name);

/* Takes the pending exception, and returns its AMSStatus. */
int explain(char *message);

int execute(const Request *request, int *code, char *message);

#endif
