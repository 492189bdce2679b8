"""The folder of an ablation: its table in three formats, and what the report needs to show it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sentifuse.files import read_json, write_json
from sentifuse.report.scores import AblationResults, ScoreTable
from sentifuse.report.tables import table_name, write_table
from sentifuse.workspace.config.params import Ablation

RESULTS = "results.json"


@dataclass(frozen=True)
class AblationFolder:
    path: Path

    def write(self, plan: dict[str, Any], tables: list[ScoreTable], tsne: dict[str, list[list[float]]]) -> None:
        for table in tables:
            write_table(table, self.path / table_name("table", table, tables[0].target), plan["latex"])
        write_json(self.path / RESULTS, {"plan": plan, "tables": list(map(asdict, tables)), "tsne": tsne})

    def read(self, plan: dict[str, Any], ablation: Ablation) -> AblationResults | None:
        """Return the results, or None if the folder holds none for this plan."""
        if not (path := self.path / RESULTS).exists() or (saved := read_json(path)).get("plan") != plan:
            return None
        tables = list(map(ScoreTable.from_json, saved["tables"]))
        return AblationResults(ablation.about, tables, saved["tsne"], ablation.curves)
