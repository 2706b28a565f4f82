# Settings shared by every recipe for CEMO. See README.md in this directory.
corpus: CEMO
language: fr
