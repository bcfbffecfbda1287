/* Two ranks of the program's own MPI share the physics. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

#include "common.h"

int main(int argc, char **argv)
{
    AMSCAbstrModel model = model_of(0);
    AMSExecutor executor;
    if (argc > 1)
        REFUSED("call MPI_Init first", AMSCreateDistributedExecutor(model, 0, -1, -1, 0, &executor));

    int rank;
    MPI_Comm backwards;
    MPI_Errhandler handler;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
    int comm = MPI_Comm_c2f(backwards);
    /* Without balancing, the core asks MPI itself. */
    OK(AMSCreateDistributedExecutor(model, comm, 1 - rank, 2, AMS_UBALANCED, &executor));
    one_call(executor, 0);
    EXPECT(!dlsym(RTLD_DEFAULT, "Py_IsInitialized") == (argc == 1));
    REFUSED("not a communicator", AMSCreateDistributedExecutor(model, 77, -1, -1, 0, &executor));
    REFUSED("this is rank", AMSCreateDistributedExecutor(model, comm, rank, 2, 0, &executor));
    REFUSED("policy", AMSCreateDistributedExecutor(model, comm, -1, -1, 2, &executor));
    OK(AMSCreateDistributedExecutor(model, comm, 1 - rank, 2, AMS_BALANCED, &executor));
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    EXPECT(handler == MPI_ERRORS_ARE_FATAL);

    Fields f;
    Seen seen = {0};
    lay_out(&f);
    f.in.shape[0] = f.inout.shape[0] = f.out.shape[0] = rank ? 0 : 6;
    OK(execute(executor, physics, &seen, &f));
    verify(f.inout, f.out, 0);
    EXPECT(seen.rows == 3);

    /* A rank whose call is refused must not leave the other waiting. */
    if (rank) REFUSED("null pointer", execute(executor, NULL, NULL, &f));
    else FAILS(AMS_ERROR_OTHER, "failed on rank 0", execute(executor, physics, NULL, &f));

    MPI_Finalize();
    OK(AMSFinalize());
    return puts("passed") < 0;
}
