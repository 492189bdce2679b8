"""Turning cached features into batches, training a head on them, and saving it."""
