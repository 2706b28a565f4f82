"""Metrics, calibration and significance tests."""
