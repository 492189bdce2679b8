"""params.yaml: reading and editing it, the presets, and the papers' ablation sets."""
