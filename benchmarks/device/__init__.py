"""Checks and timings of the encoders and heads on this machine's best device."""
