/* What the files of the Python module share. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <pthread.h>

#include "network.h"

typedef struct {
    PyObject_HEAD
    Network network;
    int n_layers;
    Predict *predict;
    Remember *remember;
    Neighbours neighbours;
    pthread_rwlock_t lock; /* of the neighbours */
    pid_t lock_owner;      /* the process that made the lock */
} Kernel;

extern PyTypeObject KernelType;

/* Raises ValueError and returns 0. */
int refuse(const char *problem);

/* Brings the scratch memory and releases the GIL. Returns the misses, or -1 with an exception. */
ptrdiff_t run_kernel(Kernel *kernel, Call call);

int add_fused_call(PyObject *module);
