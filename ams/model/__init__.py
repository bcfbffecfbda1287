"""The native model: what it holds, and its file."""
