"""Recipes: YAML merging, typed settings, run directories and their fingerprints."""
