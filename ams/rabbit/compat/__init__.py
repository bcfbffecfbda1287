"""The credentials and the control messages of LLNL AMS."""
