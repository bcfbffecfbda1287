"""Ranks that share their physics over an MPI communicator."""
