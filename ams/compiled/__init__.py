"""The C, C++ and Fortran interfaces: libams.so, its sources, and the Python that it calls."""
