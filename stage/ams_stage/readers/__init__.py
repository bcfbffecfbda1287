"""Rows from users' files: tables, NumPy files and HDF5."""
