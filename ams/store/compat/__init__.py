"""The adapter through which training scripts for LLNL AMS read a store."""
