"""Predict-and-gate: the native kernel, its NumPy twin, and the interface that they share."""
