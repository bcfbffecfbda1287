"""Adapters for code written against LLNL AMS."""
