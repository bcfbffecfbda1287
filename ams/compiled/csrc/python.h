/* Python on demand: for what the core cannot do, libams loads an interpreter and calls
   bridge.py. loader/ does so. The static library and CMake's have standalone/ in its place. */
#ifndef AMS_PYTHON_H
#define AMS_PYTHON_H

#include "engine.h"

extern const bool CAN_LOAD_PYTHON;

/* The interpreter that has AMS installed, and the folder that holds the package `ams`, which is
   empty if that is unknown. Paths have up to PATH_MAX bytes. Returns a status. */
int find_python(char *python, char *site);

/* Whether the program has an interpreter of its own that is running. */
bool host_runs_python(void);

/* Loads Python and the engine, once. Returns a status. */
int load_python(void);
bool python_is_loaded(void);

/* These two need that. The first calls a function of bridge.py, with arguments as for
   Py_BuildValue. */
int call_python(const char *name, Result *result, const char *format, ...);
int execute_in_python(const Request *request);

#endif
