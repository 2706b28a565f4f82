# Settings shared by every recipe for RAVDESS. See README.md in this directory.
corpus: RAVDESS
language: en
number_of_folds: 6
