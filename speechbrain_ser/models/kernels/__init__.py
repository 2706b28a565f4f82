"""Optimized implementations of torch operations, and every call of a private torch API."""
