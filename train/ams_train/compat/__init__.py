"""The adapter that exports models for the LLNL AMS library."""
