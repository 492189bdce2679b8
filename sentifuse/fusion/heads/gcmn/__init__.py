"""GCMN, the gated cross-modal Mamba network of the CAGMamba paper."""
