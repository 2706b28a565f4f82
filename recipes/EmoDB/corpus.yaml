# Settings shared by every recipe for EmoDB. See README.md in this directory.
corpus: EmoDB
language: de
