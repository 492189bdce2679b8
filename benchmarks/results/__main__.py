"""Make the tables of scores in the docs, from the code as it stands, and write each into its page.

    python -m benchmarks.results FOLDER --data DATA [--only WORKSPACE...]

A table follows a comment that names its workspace, its kind and what it shows, such as `<!-- sims: report test -->`.
If this is interrupted, run it again: nothing that is done is redone, except the runs that are timed beside MMSA.
"""

import argparse
import re
from functools import cache
from pathlib import Path

from benchmarks.results.tables import KINDS, ROOT
from benchmarks.results.workspaces import WORKSPACES, prepare
from sentifuse.files import write_file

TABLE = re.compile(r"^(<!-- ([\w-]+): (\w+) (.+) -->\n)(?:\n?(?:\|.*\n)+)?", re.MULTILINE)


def with_table(page: str, comment: str, table: str) -> str:
    return TABLE.sub(lambda found: f"{comment}\n{table}" if found[1] == comment else found[0], page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the workspaces are kept")
    parser.add_argument("--data", type=Path, required=True, help="the corpora, laid out as in workspaces.yaml")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    parser.add_argument("--only", nargs="+", choices=WORKSPACES, default=list(WORKSPACES))
    options = parser.parse_args()

    (folder := options.folder.absolute()).mkdir(parents=True, exist_ok=True)
    workspace = cache(lambda name: prepare(folder, name, options.data.absolute()))
    wanted = [(page, *found) for page in sorted(options.docs.glob("*.md")) for found in TABLE.findall(page.read_text())]
    for name in options.only:
        for page, comment, _, kind, words in (table for table in wanted if table[2] == name):
            table = KINDS[kind](workspace(name), *words.split())
            write_file(page, with_table(page.read_text(), comment, table))
            print(f"{page.name}: {comment}{table}", flush=True)


if __name__ == "__main__":
    main()
