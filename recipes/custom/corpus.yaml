# Settings shared by every recipe for your own table. See README.md in this directory.
corpus: custom
language: null
