/* Starts the interpreter, and keeps it from disturbing the host's threads, forks and exit. */
#include "interpreter.h"

#include <pthread.h>
#include <signal.h>

/* These are there when the host is built with a leak checker. */
void __lsan_disable(void) __attribute__((weak));
void __lsan_enable(void) __attribute__((weak));

/* And these when it has OpenMP, whose number of threads torch sets for the calling thread. */
int omp_get_max_threads(void) __attribute__((weak));
void omp_set_num_threads(int) __attribute__((weak));

static int embedded; /* and not in a program that was Python already */
static pthread_key_t kept_state;
static Py_ssize_t modules_seen;
static _Thread_local int inside;
static _Thread_local PythonEntry fork_entry;
static _Thread_local int forking;

static void put_host_aside(PythonEntry *entry)
{
    inside++;
    fegetenv(&entry->floats);
    fesetenv(FE_DFL_ENV);
    entry->threads = embedded && omp_get_max_threads ? omp_get_max_threads() : 0;
}

static void restore_host(const PythonEntry *entry)
{
    if (entry->threads && entry->threads != omp_get_max_threads())
        omp_set_num_threads(entry->threads);
    fesetenv(&entry->floats);
    inside--;
}

static void drop_thread_state(void *state)
{
    /* Python's own key is younger, so it is cleared later. Were it not, the state would stay. */
    if (Py_IsInitialized() && PyGILState_GetThisThreadState() == state) {
        PyEval_RestoreThread(state);
        PyGILState_Release(PyGILState_UNLOCKED);
    }
}

int enter(PythonEntry *entry, char *message)
{
    if (!Py_IsInitialized()) {
        snprintf(message, MESSAGE_BYTES, "the program has shut its Python interpreter down");
        return AMS_ERROR_PYTHON;
    }
    put_host_aside(entry);
    int first = embedded && !PyGILState_GetThisThreadState();
    entry->gil = PyGILState_Ensure();
    if (first) { /* making a state for every call would cost more than the call */
        PyGILState_Ensure();
        pthread_setspecific(kept_state, PyThreadState_Get());
    }
    return AMS_SUCCESS;
}

/* The interpreter is never finalised, since NumPy cannot start twice. Its exit handlers run. */
static void at_exit(void)
{
    PythonEntry entry;
    char message[MESSAGE_BYTES];
    /* A signal handler that calls exit may have interrupted Python anywhere. */
    if (inside || enter(&entry, message)) return;
    PyObject *handlers = PyImport_ImportModule("atexit");
    Py_XDECREF(handlers ? PyObject_CallMethod(handlers, "_run_exitfuncs", NULL) : NULL);
    Py_XDECREF(handlers);
    PyErr_Clear();
    leave(&entry);
}

void leave(PythonEntry *entry)
{
    /* Exit handlers run in reverse order, and ours needs the libraries that Python has loaded. */
    Py_ssize_t modules = embedded ? PyDict_Size(PyImport_GetModuleDict()) : 0;
    if (modules > modules_seen) {
        modules_seen = modules;
        atexit(at_exit);
    }
    PyGILState_Release(entry->gil);
    restore_host(entry);
}

void pause_entry(PythonEntry *entry)
{
    entry->paused = PyEval_SaveThread();
    restore_host(entry);
}

void resume_entry(PythonEntry *entry)
{
    put_host_aside(entry); /* with the flags that the physics has raised */
    PyEval_RestoreThread(entry->paused);
}

/* Without these, a child could inherit a GIL that no thread of its own will ever release. */
static void before_fork(void)
{
    char message[MESSAGE_BYTES];
    int by_python = inside || PyGILState_Check();
    if ((forking = !by_python && !enter(&fork_entry, message))) PyOS_BeforeFork();
}

static void in_parent(void)
{
    if (!forking) return;
    PyOS_AfterFork_Parent();
    leave(&fork_entry);
}

static void in_child(void)
{
    if (!forking) return;
    PyOS_AfterFork_Child();
    leave(&fork_entry);
}

static PyStatus initialize(const char *python)
{
    PyPreConfig early;
    PyPreConfig_InitIsolatedConfig(&early); /* which leaves the locale alone */
    early.utf8_mode = 1;
    /* A leak checker cannot see into Python's arenas, and would report all that they point to. */
    if (__lsan_disable) early.allocator = PYMEM_ALLOCATOR_MALLOC;
    PyStatus status = Py_PreInitialize(&early);
    if (PyStatus_Exception(status)) return status;

    PyConfig config;
    PyConfig_InitIsolatedConfig(&config); /* no signal handlers, no PYTHONHOME, stdio as it is */
    config.isolated = 0;
    config.user_site_directory = 1;
    status = PyConfig_SetBytesString(&config, &config.executable, python);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

/* Runs embedding.py by its path: it has to act before `import ams` does. */
static int prepare(const char *site, char *message)
{
    struct sigaction interrupt; /* importing this module takes SIGINT, whatever the config says */
    sigaction(SIGINT, NULL, &interrupt);
    Py_XDECREF(PyImport_ImportModule("_signal"));
    sigaction(SIGINT, &interrupt, NULL);

    PyObject *runpy = PyErr_Occurred() ? NULL : PyImport_ImportModule("runpy"), *done = NULL;
    if (runpy) {
        PyObject *path = PyUnicode_FromFormat("%s/ams/compiled/embedding.py", site);
        done = PyObject_CallMethod(runpy, "run_path", "NOs", path, Py_None, "__embedded__");
    }
    if (!done) explain(message);
    int status = done ? AMS_SUCCESS : AMS_ERROR_PYTHON;
    Py_XDECREF(done);
    Py_XDECREF(runpy);
    return status;
}

static int start_once(const char *python, const char *site, char *message)
{
    pthread_key_create(&kept_state, drop_thread_state);
    PyStatus started = initialize(python);
    if (PyStatus_Exception(started)) {
        snprintf(message, MESSAGE_BYTES, "cannot start %s: %s", python,
                 started.err_msg ? started.err_msg : "it exited");
        return AMS_ERROR_PYTHON;
    }
    embedded = 1;
    int status = prepare(site, message);
    PyEval_SaveThread();
    pthread_atfork(before_fork, in_parent, in_child);
    return status;
}

int start(const char *python, const char *site, char *message)
{
    static int status;
    static char problem[MESSAGE_BYTES]; /* an interpreter that failed cannot be started again */
    if (!status && !Py_IsInitialized()) {
        PythonEntry entry;
        put_host_aside(&entry);
        if (__lsan_disable) __lsan_disable();
        status = start_once(python, site, problem);
        if (__lsan_enable) __lsan_enable();
        restore_host(&entry);
    }
    if (status) strcpy(message, problem);
    return status;
}
