"""One module for each command that has logic of its own. cli.py only parses the options."""
