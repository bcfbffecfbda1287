"""The schedulers that run jobs: local processes, Flux and Slurm, behind `interface.Scheduler`."""
