"""The titles of the rows that the report adds to the user's runs, and what it says of a run."""

CONSTANT = "constant guess"
ONE_STEP = (
    "reads the steps within an utterance, but every utterance has only one, so its attention over time does nothing. "
    "Give it a feature with `pooling: [sequence]`."
)


def twin_title(run: str) -> str:
    return f"{run}, text alone"
