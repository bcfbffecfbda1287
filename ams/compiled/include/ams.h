/* AMS for C99. `ams config --cflags --libs` prints the flags, and docs/compiled.md is the manual.
 *
 * Every function but AMSGetLastError returns an AMSStatus, and writes its result, if it has one,
 * through its last arguments. Any thread may call any of them.
 */
#ifndef AMS_H
#define AMS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#define AMS_VERSION_MAJOR 0
#define AMS_VERSION_MINOR 1
#define AMS_VERSION_PATCH 0

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    AMS_SUCCESS = 0,
    AMS_ERROR_INPUT = 1,   /* an argument or a setting is unusable */
    AMS_ERROR_PHYSICS = 2, /* the callback did not return 0 */
    AMS_ERROR_PYTHON = 3,  /* the interpreter cannot be found or started */
    AMS_ERROR_OTHER = 4
} AMSStatus;

typedef enum {
    AMS_SINGLE = 0,
    AMS_DOUBLE = 1,
    AMS_UNKNOWN_TYPE = 2,
    AMS_INT32 = 3,
    AMS_INT64 = 4
} AMSDType;
typedef enum { AMS_UNKNOWN = -1, AMS_HOST = 0, AMS_DEVICE = 1, AMS_PINNED = 2 } AMSResourceType;
typedef enum { AMS_UBALANCED = 0, AMS_BALANCED = 1 } AMSExecPolicy;
typedef enum { AMS_NONE = 0, AMS_HDF5 = 1, AMS_RMQ = 2 } AMSDBType;

typedef int AMSCAbstrModel;
typedef int64_t AMSExecutor;

#define AMS_MAX_DIMS 8
#define AMS_NO_THRESHOLD ((double)NAN)
#define AMS_DEFAULT_RISK 0.01

/* A view of the caller's memory. The first axis is the row. */
typedef struct {
    void *data; /* the element whose indices are all 0 */
    int64_t shape[AMS_MAX_DIMS];
    int64_t strides[AMS_MAX_DIMS]; /* in elements, of either sign */
    int ndim;
    AMSDType dtype;
    AMSResourceType location;
    int pack_column_major; /* the order of packed rows; see DomainCFn */
} AMSTensor;

/* An element of a tensor of one or two axes, to read or to assign. With one axis, `column` is 0. */
#define AMS_AT(type, tensor, row, column) \
    (((type *)(tensor).data)[(row) * (tensor).strides[0] + (column) * (tensor).strides[1]])

/* The physics. It writes `inouts` and `outs` in place, and returns 0, or else fails the call.
 *
 * Each tensor is either the caller's own, as it was given, or some of the rows packed
 * contiguously: row-major, or column-major if the caller's has `pack_column_major` set. So take
 * the number of rows and the strides from the tensors. They are valid until it returns.
 */
typedef int (*DomainCFn)(void *args, const AMSTensor *ins, int n_ins, const AMSTensor *inouts,
                         int n_inouts, const AMSTensor *outs, int n_outs);

/* The physics of one cell. It fills `outputs`, and returns 0, or else fails the call. */
typedef int (*AMSCellFn)(void *args, const double *inputs, double *outputs);

/* The same for a cell of several fields. `fields` has a pointer for each of the ins, the inouts and
 * the outs, in that order, to the cell's values in the field's dtype. They are contiguous, and
 * row-major unless the tensor has `pack_column_major` set. */
typedef int (*AMSGridCellFn)(void *args, void *const *fields);

/* What has happened to an executor's rows, in this process. AMSGetCounter has all counters. */
typedef struct {
    int64_t calls, rows, surrogate_rows, physics_rows;
    /* Why rows went to the physics. With `audits`, these add up to `physics_rows`. */
    int64_t no_model, not_finite, novel, uncertain, recomputed, bypassed;
    int64_t audits, violations;
    int64_t sampled_out, dropped; /* rows that were not stored */
    int64_t models, withdrawn;    /* how many versions were used, and how many failed */
    double physics_seconds, total_seconds;
} AMSStats;

/* Returns memory aligned for a double, or NULL if there is none. */
typedef void *(*AMSAllocateFn)(void *context, size_t bytes);
typedef void (*AMSFreeFn)(void *context, void *memory);

/* Starts the library. A second call does nothing. */
int AMSInit(void);

/* Delivers all rows, destroys every executor and forgets every model. AMSInit may follow. */
int AMSFinalize(void);

/* Why this thread's latest failed call failed, or "". Valid until its next failure. */
const char *AMSGetLastError(void);

/* Describes a domain. `surrogate_path` may be NULL or "", and `threshold` AMS_NO_THRESHOLD.
 * For a known domain, this gives its id and ignores the other arguments. */
int AMSRegisterAbstractModel(const char *domain_name, double threshold, const char *surrogate_path,
                             int store_data, AMSCAbstrModel *model);

/* At most `risk` of the surrogate's answers may miss the physics by more than
 * atol + rtol * |physics|. State this before the model's first executor is made. */
int AMSSetTolerance(AMSCAbstrModel model, double rtol, double atol, double risk);

/* The same with `count` values: one for each output field or column, `outs` then `inouts`.
 * One of `rtol` and `atol` may be NULL, for zeros. */
int AMSSetTolerances(AMSCAbstrModel model, int count, const double *rtol, const double *atol,
                     double risk);

/* Names each output field or each output column, `outs` then `inouts`, for summaries and reports.
 * It holds for the executors that are made afterwards, and so do the next two functions. */
int AMSSetOutputNames(AMSCAbstrModel model, int count, const char *const *names);

/* Has `correct` called on each of the surrogate's answers, before audits see it, to restore
 * invariants. It gets the row's columns: as `inputs` the ins and the inouts, and as `outputs` the
 * answers for the outs and the inouts, which it may change. If it does not return 0, the physics
 * computes the row. NULL removes it. */
int AMSSetCorrection(AMSCAbstrModel model, AMSCellFn correct, void *args);

/* Makes the answers a repeatable, continuous function in float64, as implicit solvers need it. */
int AMSSetSmooth(AMSCAbstrModel model, int smooth);

/* Gives the id of a registered domain, or -1. */
int AMSQueryModel(const char *domain_name, AMSCAbstrModel *model);

/* `process_id` and `world_size` may be -1, to have them detected. */
int AMSCreateExecutor(AMSCAbstrModel model, int process_id, int world_size, AMSExecutor *executor);

/* The same for the ranks of a communicator, which is passed as MPI_Comm_c2f(comm). */
int AMSCreateDistributedExecutor(AMSCAbstrModel model, int comm, int process_id, int world_size,
                                 AMSExecPolicy policy, AMSExecutor *executor);

/* AMSInit, AMSRegisterAbstractModel, AMSSetTolerance and AMSCreateExecutor, with their defaults. */
int AMSOpen(const char *domain_name, double rtol, double atol, AMSExecutor *executor);

/* Delivers an executor's rows and frees it. */
int AMSDestroyExecutor(AMSExecutor executor);

/* Fills in a tensor. With NULL for `strides`, it is contiguous and row-major. */
int AMSTensorView(void *data, AMSDType dtype, int ndim, const int64_t *shape,
                  const int64_t *strides, AMSResourceType location, AMSTensor *tensor);

/* Gives a tensor's data, if it has this dtype and this number of axes. */
int AMSTensorData(const AMSTensor *tensor, AMSDType dtype, int ndim, void **data);

/* Fills `outs` and updates `inouts`. `physics` runs on this thread, and gets `args` first. */
int AMSCExecute(AMSExecutor executor, DomainCFn physics, void *args, const AMSTensor *ins,
                int n_ins, const AMSTensor *inouts, int n_inouts, const AMSTensor *outs,
                int n_outs);

/* The same where the first `row_dims` axes are a grid. The physics sees them as one axis. */
int AMSCExecuteGrid(AMSExecutor executor, int row_dims, DomainCFn physics, void *args,
                    const AMSTensor *ins, int n_ins, const AMSTensor *inouts, int n_inouts,
                    const AMSTensor *outs, int n_outs);

/* Fills outputs[cells][n_outputs] from inputs[cells][n_inputs]. `physics` is called for each cell
 * that the surrogate does not answer. */
int AMSExecuteCells(AMSExecutor executor, AMSCellFn physics, void *args, int64_t cells,
                    const double *inputs, int n_inputs, double *outputs, int n_outputs);

/* AMSCExecuteGrid with physics of one cell. The tensors must be on the host. */
int AMSExecuteGridCells(AMSExecutor executor, int row_dims, AMSGridCellFn physics, void *args,
                        const AMSTensor *ins, int n_ins, const AMSTensor *inouts, int n_inouts,
                        const AMSTensor *outs, int n_outs);

/* Between these two, this thread's calls keep one model and one threshold, unless audits fail. So
 * do the calls of threads that have no hold of their own. Holds nest. */
int AMSHold(AMSExecutor executor);
int AMSRelease(AMSExecutor executor);

/* AMSCExecute, which also fills derivatives[row][output column][input column] with central
 * differences of the smooth answers. Outputs are the outs and then the inouts, and inputs the ins
 * and then the inouts. The tensors must be on the host. An integer input gets zeros. */
int AMSJacobian(AMSExecutor executor, DomainCFn physics, void *args, const AMSTensor *ins,
                int n_ins, const AMSTensor *inouts, int n_inouts, const AMSTensor *outs, int n_outs,
                double *derivatives);

/* The same for AMSExecuteCells: derivatives[cells][n_outputs][n_inputs]. */
int AMSJacobianCells(AMSExecutor executor, AMSCellFn physics, void *args, int64_t cells,
                     const double *inputs, int n_inputs, double *outputs, int n_outputs,
                     double *derivatives);

int AMSGetStats(AMSExecutor executor, AMSStats *stats);

/* A count or a sum by its name in docs/wrapping.md, such as "too_cheap" or "predict_seconds". */
int AMSGetCounter(AMSExecutor executor, const char *name, double *value);

/* These time a part of the program, for `ams status` and `ams report`. A thread stops the timers
 * that it has started. A tag has 1 to 100 characters. */
int AMSMonitorStart(const char *tag);
int AMSMonitorStop(const char *tag);

/* Adds an amount from 0 to 1e15 to a counter, such as the iterations of a solver. */
int AMSMonitorCount(const char *tag, double amount);

/* Has the executors that are made from now on write their rows to files in a directory. */
int AMSConfigureFSDatabase(AMSDBType db_type, const char *path);

/* Copies the path of an executor's file, or "", into the `size` bytes at `name`. */
int AMSGetDatabaseName(AMSExecutor executor, char *name, size_t size);

/* Adds an allocator for the packed buffers. The one with the highest priority is used; the
 * built-in ones have 0. `release` may be NULL. A registration outlasts AMSFinalize. */
int AMSRegisterAllocator(AMSResourceType resource, const char *name, AMSAllocateFn allocate,
                         AMSFreeFn release, void *context, int priority);

/* Chooses an allocator by name, whatever its priority. */
int AMSSetAllocator(AMSResourceType resource, const char *name);

/* Copies the name of the allocator in use into the `size` bytes at `name`. */
int AMSGetAllocatorName(AMSResourceType resource, char *name, size_t size);

#ifdef __cplusplus
}
#endif

#endif
