#!/bin/sh
# Fill in the account and the queue. Then, at the top of the clone and with AMS on the PATH:
#   sbatch configs/slurm.sbatch [WORKFLOW]
#SBATCH --account=YOUR_ACCOUNT
#SBATCH --partition=YOUR_QUEUE
#SBATCH --job-name=ams
#SBATCH --nodes=1
#SBATCH --ntasks=4
#SBATCH --threads-per-core=1
#SBATCH --time=00:30:00

exec ams deploy "${1:-configs/slurm.toml}"
