"""A rank's background work: rows and reports out, models in."""
