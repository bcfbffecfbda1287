"""Workflow files: their keys, how they are read, and the plan that they give."""
