"""`sentifuse store verify`: checking every byte of a store."""

from pathlib import Path

from sentifuse.cache.store import Store
from sentifuse.errors import SentifuseError
from sentifuse.workspace.features.adapters import stored_adapter


def faults_of(folder: Path) -> list[str]:
    try:
        stored_adapter(store := Store(folder))
        return store.verify()
    except SentifuseError as error:
        return [str(error)]
