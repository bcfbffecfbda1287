"""Back ends that run jobs."""
