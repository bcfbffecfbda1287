"""The frames, files and catalog of LLNL AMS."""
