"""The stager: commits the ranks' frames, and users' own files, to shards in a store."""
