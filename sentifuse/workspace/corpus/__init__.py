"""A workspace's utterances, and where their text, clips and ready-made features are."""
