"""Removing a withdrawn speaker or dialogue from the user's files and from every output."""
