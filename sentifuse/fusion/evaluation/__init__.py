"""Metrics, bootstrap intervals, cross-validation, and a look inside a trained head."""
