"""Running recipes: cross-validation, sweeps, evaluation and reproduction of the paper."""
