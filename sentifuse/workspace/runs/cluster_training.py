"""Training all the seeds and folds of a run at once, on the Dask cluster that the user has named."""

import contextlib
import pickle
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cloudpickle
from distributed import KilledWorker, as_completed

from sentifuse.cache.store import INDEX_FILE, Store
from sentifuse.device import default_device
from sentifuse.errors import SentifuseError
from sentifuse.files import file_digest
from sentifuse.fusion.settings import RunSettings
from sentifuse.fusion.training.inputs import RunData
from sentifuse.fusion.training.trainer import TrainedSeed, fit
from sentifuse.fusion.training.workers import use_one_thread
from sentifuse.manifests.utterances import Manifest
from sentifuse.pipeline.cluster import existing_cluster
from sentifuse.pipeline.tasks import ONE_AT_A_TIME
from sentifuse.progress import progress_bar


class Round(NamedTuple):
    """The main training, or one fold's."""

    manifest: Manifest
    stores: dict[str, tuple[Path, str]]  # each one's folder, and the hash of its index
    run: RunSettings

    @classmethod
    def of(cls, manifest: Manifest, stores: Mapping[str, Store], run: RunSettings) -> "Round":
        places = {name: (own.folder.absolute(), file_digest(own.folder / INDEX_FILE)) for name, own in stores.items()}
        return cls(manifest, places, run)


def fit_on_cluster(address: str, title: str, rounds: Sequence[Round]) -> dict[int, list[TrainedSeed]]:
    """Each round's trained seeds. It is empty if a worker does not see the features that this machine has."""
    with existing_cluster(address) as client, progress_bar() as progress:
        packed = list(map(pickle.dumps, rounds))
        futures = {
            client.submit(_fit_seed, Path.cwd(), packed[number], seed, pure=False): number
            for number, own in enumerate(rounds)
            for seed in range(own.run.seeds)
        }
        bar = progress.add_task(title, total=len(futures), count=f"0/{len(futures)} heads")
        fits: dict[int, list[TrainedSeed]] = {number: [] for number in range(len(rounds))}
        for done, future in enumerate(as_completed(futures, loop=client.loop), start=1):
            try:
                pickled = future.result()
            except KilledWorker:
                raise SentifuseError(f"The workers keep dying in training {title}. Give them more memory.") from None
            if pickled is None:
                print(f"A worker can't see this workspace's features, so {title} is trained here.", file=sys.stderr)
                return {}
            fits[futures[future]].append(pickle.loads(pickled))
            progress.update(bar, advance=1, count=f"{done}/{len(futures)} heads")
    for trained in (trained for own in fits.values() for trained in own):
        trained.head.to(default_device())
    return {number: sorted(own, key=lambda trained: trained.seed) for number, own in fits.items()}


def _fit_seed(folder: Path, packed: bytes, seed: int) -> bytes | None:
    """`folder` is where the paths of a user's own head start."""
    manifest, places, run = pickle.loads(packed)
    indexes = {place / INDEX_FILE: known for place, known in places.values()}
    if not all(index.exists() and file_digest(index) == known for index, known in indexes.items()):
        return None
    with ONE_AT_A_TIME, contextlib.chdir(folder):
        use_one_thread(device := default_device())
        data = RunData(manifest, {name: Store(place) for name, (place, _) in places.items()}, run, device)
        trained = fit(data, run, seed)
        trained.head.cpu()
        pickled: bytes = cloudpickle.dumps(trained)
        return pickled
