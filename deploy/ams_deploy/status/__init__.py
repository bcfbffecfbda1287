"""A run's status and bottlenecks, for `ams status` and for the top of a report."""
