"""One call, from the caller's arrays and back. Read actions.py from top to bottom."""
