"""Allocators, the buffers that come from them, and the log of both."""
