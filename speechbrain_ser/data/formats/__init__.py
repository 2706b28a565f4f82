"""Readers for the manifests of other toolkits. Each returns one record per segment, with times in seconds."""
