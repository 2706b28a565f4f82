"""Fitting `RidgeHead` in closed form."""
