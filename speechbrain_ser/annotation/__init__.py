"""Active learning, and the file formats of annotation tools."""
