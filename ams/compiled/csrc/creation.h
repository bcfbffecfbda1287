/* Makes an executor for a compiled program: in the core if that can run it, and otherwise in
   Python. */
#ifndef AMS_CREATION_H
#define AMS_CREATION_H

#include "handles.h"

/* As in AMSCreateDistributedExecutor. */
typedef struct {
    bool distributed;
    int comm, process_id, world_size;
    AMSExecPolicy policy;
} Placement;

/* These return a status. */
int create_executor(AMSCAbstrModel model, Placement placement, AMSExecutor *executor);

/* The same for a model that Python knows under this id. */
int create_python_executor(AMSCAbstrModel model, Placement placement, AMSExecutor *executor);

/* Gives an executor in the core a second one in Python, for its calls on a device. */
int add_python_executor(ExecutorEntry *entry);

/* Loads Python, starts the library there, and passes on the allocators. */
int start_python(void);

/* From now on, executors also write a file for each rank, which Python does. */
void set_writes_rank_files(bool writes);

/* For AMSFinalize. */
int finalize_python(void);

/* For a model that Python knows under this id. */
int forward_correction(AMSCAbstrModel model, Correction hook);

/* Passes one registration on, if Python has been loaded. */
struct Allocator;
int forward_allocator(const struct Allocator *allocator);

#endif
