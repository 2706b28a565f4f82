# Settings shared by every recipe for CREMA-D. See README.md in this directory.
corpus: CREMA-D
language: en
