"""What the training scripts of LLNL AMS use of a store."""
