#include "client/world.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/host.h"
#include "data/settings.h"

/* Fortran's handles for MPI_COMM_WORLD, and the bits of MPICH's handles that say what they are. */
#define OPEN_MPI_WORLD 0
#define MPICH_WORLD 0x44000000
#define IS_MPICH_COMMUNICATOR(handle) \
    (((unsigned)(handle) >> 26 & 15) == 1 && (unsigned)(handle) >> 30)

static void *symbol(const char *name) { return dlsym(RTLD_DEFAULT, name); }

static bool is_running(void)
{
    int (*initialized)(int *) = symbol("PMPI_Initialized"),
                           (*finalized)(int *) = symbol("PMPI_Finalized");
    int started = 0, ended = 0;
    if (initialized && finalized) initialized(&started), finalized(&ended);
    return started && !ended;
}

bool linked_communicator(int handle, int *rank, int *size)
{
    if (!is_running()) return false;
    /* A communicator is a pointer in Open MPI and an int in MPICH. Both are passed in one
       register. */
    intptr_t communicator = 0;
    if (symbol("ompi_mpi_comm_world")) {
        communicator = ((intptr_t (*)(int))symbol("PMPI_Comm_f2c"))(handle);
        if (communicator == (intptr_t)symbol("ompi_mpi_comm_null")) return false;
    } else if ((symbol("MPII_Version_string") || symbol("MPIR_Dup_fn")) &&
               IS_MPICH_COMMUNICATOR(handle)) {
        communicator = handle;
    }
    typedef int Query(intptr_t, int *);
    int between_groups;
    return communicator &&
           !((Query *)symbol("PMPI_Comm_test_inter"))(communicator, &between_groups) &&
           !between_groups && !((Query *)symbol("PMPI_Comm_rank"))(communicator, rank) &&
           !((Query *)symbol("PMPI_Comm_size"))(communicator, size);
}

int linked_world_size(void)
{
    int rank, size;
    return linked_communicator(symbol("ompi_mpi_comm_world") ? OPEN_MPI_WORLD : MPICH_WORLD, &rank,
                               &size)
               ? size
               : 0;
}

void check_world(int rank, int ranks, int world_size)
{
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (ranks < 2 || world_size != 1 || atoi(variable("SLURM_STEP_NUM_TASKS")) != ranks ||
        atomic_flag_test_and_set(&reported))
        return;
    if (rank == 0)
        log_message(
            LOG_WARNING,
            "Slurm has started %d tasks, but each is an MPI world of its own; Open MPI needs "
            "`srun --mpi=pmix`, and MPICH `srun --mpi=pmi2` (or set SLURM_MPI_TYPE)",
            ranks);
    const int mark = open(variable(SPLIT_WORLD_VARIABLE), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (mark >= 0) close(mark);
}
