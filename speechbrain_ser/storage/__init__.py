"""Atomic writes, output directories, the cache and table files."""
