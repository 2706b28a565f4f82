# Settings shared by every recipe for CaFE. See README.md in this directory.
corpus: CaFE
language: fr
number_of_folds: 3
