"""Deciding which rows each feature needs, and getting them into its store."""
