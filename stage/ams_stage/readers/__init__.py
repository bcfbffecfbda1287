"""Readers of users' files: text tables, NumPy files and HDF5."""
