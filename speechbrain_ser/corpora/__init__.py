"""Corpus readers, and the preparation of a dataset from them. `registry` lists the readers."""
