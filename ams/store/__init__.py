"""Shards, models and their catalog. Ranks never import this."""
