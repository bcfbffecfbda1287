"""Adapters for the commands, workflow files and job files of LLNL AMS."""
