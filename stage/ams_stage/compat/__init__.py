"""Adapters for the frames, files and catalog of LLNL AMS."""
