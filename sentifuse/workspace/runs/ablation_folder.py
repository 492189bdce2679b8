"""The folder of an ablation: its table in three formats, and what the report needs to show it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sentifuse.files import read_json, write_json
from sentifuse.report.scores import AblationResults, ScoreTable
from sentifuse.report.tables import write_table

RESULTS = "results.json"


@dataclass(frozen=True)
class AblationFolder:
    path: Path

    def write(self, plan: dict[str, Any], table: ScoreTable, tsne: dict[str, list[list[float]]]) -> None:
        write_table(table, self.path / "table", plan["latex"])
        write_json(self.path / RESULTS, {"plan": plan, "table": asdict(table), "tsne": tsne})

    def read(self, plan: dict[str, Any], about: str) -> AblationResults | None:
        """Return the results, or None if the folder holds none for this plan."""
        if not (path := self.path / RESULTS).exists() or (saved := read_json(path)).get("plan") != plan:
            return None
        return AblationResults(about, ScoreTable.from_json(saved["table"]), saved["tsne"])
