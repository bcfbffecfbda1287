"""The commands, workflow files and job files of LLNL AMS."""
