"""The titles of the rows that the report adds to the user's runs."""

CONSTANT = "constant guess"


def twin_title(run: str) -> str:
    return f"{run}, text alone"
