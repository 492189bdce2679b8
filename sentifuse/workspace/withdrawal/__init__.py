"""Withdrawing a speaker or a dialogue: the register of withdrawals, and removing them from inputs and outputs."""
