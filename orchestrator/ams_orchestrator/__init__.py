"""When to train, whether to promote, and the schedulers that run the jobs."""
