"""The command that makes the tables of scores in the docs."""
