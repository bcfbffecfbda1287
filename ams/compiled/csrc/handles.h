/* The models and the executors behind a compiled program's integer handles. A handle is never used
   twice, so a stale one is always noticed. */
#ifndef AMS_HANDLES_H
#define AMS_HANDLES_H

#include "executor/executor.h"

/* What AMSRegisterAbstractModel and the functions that set its properties were given. */
typedef struct {
    char *domain;
    char *path; /* absolute, or NULL */
    double threshold;
    bool store_data;
    Tolerance *tolerance; /* or NULL */
    char *names_json;     /* an array of the outputs' names, or NULL */
    int n_names;
    Correction correction;
    bool smooth;
} Registration;

Registration registration_copy(const Registration *registration);
void registration_free(Registration *registration);

/* An executor runs in the core, or in Python, or in both if only some of its calls are on a
   device. */
typedef struct {
    AMSExecutor handle;
    Registration registration;
    int rank, ranks;
    Executor *core;             /* or NULL */
    _Atomic AMSExecutor python; /* a handle of bridge.py, or -1 */
    atomic_bool destroyed;
    _Alignas(64) int references; /* guarded by the core's lock */
} ExecutorEntry;

/* Gives a known domain's id and frees `registration`, or else takes it over. */
AMSCAbstrModel add_model(Registration registration);
AMSCAbstrModel find_model(const char *domain); /* or -1 */

/* These return a status. The first gives a copy, and the next two take over their pointers. */
int get_model(AMSCAbstrModel model, Registration *registration);
int set_model_tolerance(AMSCAbstrModel model, Tolerance *tolerance);
int set_model_names(AMSCAbstrModel model, char *names_json, int count);
int set_model_correction(AMSCAbstrModel model, Correction correction);
int set_model_smooth(AMSCAbstrModel model, bool smooth);

/* Takes over the entry's registration and its executor. */
AMSExecutor add_executor(const ExecutorEntry *entry);

/* The entry stays valid until `end_use`, even if it is destroyed meanwhile. NULL with an error if
   the handle is not live. A thread keeps its latest entries, so that its next call needs no
   lock. */
ExecutorEntry *begin_use(AMSExecutor handle);
void end_use(ExecutorEntry *entry);

/* Makes an entry's handle stale, and says whether it was live. */
bool remove_executor(ExecutorEntry *entry);

/* A live executor's handle. If there is none, it forgets every model and returns -1. */
AMSExecutor next_executor_or_reset(void);

#endif
