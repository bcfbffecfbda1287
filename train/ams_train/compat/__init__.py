"""Models for the LLNL AMS library."""
