/* A model that is ready to run. docs/formats.md describes its file. */
#ifndef AMS_MODEL_H
#define AMS_MODEL_H

#include <pthread.h>
#include <stdatomic.h>

#include "model/layers.h"

#define MAX_MODEL_BYTES (1 << 28)

/* Any thread may use it. Only its neighbours and `withdrawn` change once it is in use. */
typedef struct {
    atomic_int references;
    uint64_t serial;   /* no other load in the process has it */
    uint64_t identity; /* equal for two loads of one publication, or of one file */
    uint32_t version;  /* 0 for a model that the user gave */
    uint64_t sequence; /* of its publication */
    atomic_bool withdrawn;

    /* NULL for a user's torch model, which Python runs. Nothing below is then set. */
    Schema *schema;
    Tolerance *tolerance; /* by column, or NULL */
    double threshold;     /* NaN unless it is calibrated or provisional */
    int tightenings;      /* how often the orchestrator has tightened it */
    double *counterexamples;
    int n_counterexamples;
    Bytes file; /* if the host keeps model files */

    Network network;
    const InstructionSet *instruction_set;
    pthread_rwlock_t neighbours_lock;
    atomic_uint lock_forks; /* the value of the count of forks when that lock was made */
} LoadedModel;

/* Each returns a model with one reference, or NULL with an error. `kernel` is as in AMS_KERNEL. */
LoadedModel *model_decode(Bytes file, const char *kernel);
LoadedModel *model_read(const char *path, const char *kernel);
LoadedModel *model_external(uint64_t identity);

/* These accept NULL. */
LoadedModel *model_retain(LoadedModel *model);
void model_release(LoadedModel *model);

/* Whether a score is the log of the error to expect, in tolerances. */
bool model_estimates_error(const LoadedModel *model);

/* How many of the rows that the physics has computed correct its answers. */
int model_neighbours(const LoadedModel *model);

/* Runs the kernel, and returns the number of misses. Traps must be masked. */
ptrdiff_t model_predict(LoadedModel *model, const KernelCall *call);

/* Adds the rows of a call, whose outputs are the physics', to the model's neighbours. */
void model_remember(LoadedModel *model, const KernelCall *call);

/* The same for row-major matrices. */
void model_remember_rows(LoadedModel *model, const double *inputs, const double *outputs,
                         ptrdiff_t count);

/* A new array: the columns of a row-major matrix of inputs, and then those of one of outputs. */
Column *matrix_columns(const Network *network, const double *inputs, const double *outputs);

/* In a forked child, threads that no longer exist may hold a model's lock. */
void models_after_fork(void);

#endif
