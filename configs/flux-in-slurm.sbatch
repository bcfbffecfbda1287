#!/bin/sh
# Fill in the account and the queue. Then, at the top of the clone and with AMS and Flux on the PATH:
#   sbatch configs/flux-in-slurm.sbatch [WORKFLOW]
#SBATCH --account=YOUR_ACCOUNT
#SBATCH --partition=YOUR_QUEUE
#SBATCH --job-name=ams
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --time=00:30:00

# Without --mpi=pmi2, each node would start an instance of its own.
exec srun --mpi=pmi2 --ntasks-per-node=1 --cpu-bind=none \
  flux start ams deploy "${1:-configs/flux.yaml}"
