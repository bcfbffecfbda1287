"""The store on disk: shards, models and the catalog that lists them. Ranks never import it."""

# The file that points to a PostgreSQL catalog. It is defined here so that checking for it imports
# no library.
POSTGRES_FILE = "catalog.json"
