# Settings shared by every recipe for Oreau. See README.md in this directory.
corpus: Oreau
language: fr
