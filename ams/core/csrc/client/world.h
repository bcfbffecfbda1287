/* Asks the MPI that the program is linked to, if it has one: the core itself links none. */
#ifndef AMS_WORLD_H
#define AMS_WORLD_H

#include <stdbool.h>

/* A launcher names a file in this variable, and fails the job if a rank has made that file. */
#define SPLIT_WORLD_VARIABLE "AMS_SPLIT_WORLD_FILE"

/* Finds this process's rank in a communicator, which is given as Fortran's integer, and its size.
   Returns false unless that is an intracommunicator of a running Open MPI, or of a library with
   MPICH's ABI. */
bool linked_communicator(int handle, int *rank, int *size);

/* The size of MPI_COMM_WORLD of such an MPI, or else 0. */
int linked_world_size(void);

/* Warns, once, if Slurm has started a step's tasks as separate MPI worlds. `ranks` is the size that
   the innermost launcher states. */
void check_world(int rank, int ranks, int world_size);

#endif
