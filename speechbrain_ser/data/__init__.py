"""Segment tables: schema, validation, folds and manifests."""
