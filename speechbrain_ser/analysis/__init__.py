"""The call pipeline, and the directory that stores its results."""
