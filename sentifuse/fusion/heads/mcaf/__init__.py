"""MCAF: causal disentanglement and adaptive fusion."""
