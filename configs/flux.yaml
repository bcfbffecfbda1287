# flux batch configs/flux.batch, or sbatch configs/flux-in-slurm.sbatch
# Two simulations feed one model. The first node stages and trains, and the others simulate.
store: ../ams-store

domains:
  eos:
    rtol: 1e-3
    train:
      time_limit: 10m

jobs:
  - name: coarse
    command: python sim_mpi.py --steps 3000 --cells 32
    directory: ../examples/real_gas
  - name: fine
    command: python sim_mpi.py --steps 3000 --cells 64
    directory: ../examples/real_gas
    tasks: 2

# With the catalog in PostgreSQL, the services can have nodes of their own:
# partitions:
#   ml: {nodes: 1}
#   stage: {nodes: 1}
