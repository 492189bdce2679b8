"""Array routines that both the encoders and the heads use."""
