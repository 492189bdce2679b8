"""Multimodal sentiment research from cached features."""

__version__ = "0.4.0"
