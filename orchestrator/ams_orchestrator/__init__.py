"""The orchestrator: decides when to train and which model to publish, and runs the jobs."""
