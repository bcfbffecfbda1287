"""Shards, models and their catalog. Ranks never import this."""

# In a store whose catalog is not SQLite. It is named here, where asking loads no library.
POSTGRES_FILE = "catalog.json"
