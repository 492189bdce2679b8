"""Planning and training runs, and the folders that hold their results."""
