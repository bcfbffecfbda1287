"""The C core of a rank, in csrc/, and its one binding to Python."""
