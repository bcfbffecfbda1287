"""Frames and files in, shards out."""
