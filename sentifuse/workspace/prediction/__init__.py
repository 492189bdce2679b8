"""The parts of `Predictor`: the run, its inputs, their features, and the results with their explanations."""
