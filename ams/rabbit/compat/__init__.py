"""Adapters for the credentials files and the control messages of LLNL AMS."""
