"""sentifuse beside the tools that people use now. docs/speed.md has the method and the figures."""
