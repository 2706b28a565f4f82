# Settings shared by every recipe for RESD. See README.md in this directory.
corpus: RESD
language: ru
