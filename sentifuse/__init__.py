"""Multimodal sentiment research from cached features.

The names below are imported on first use, so that `import sentifuse` loads neither torch nor h5py.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sentifuse.cache.store import Store as Store
    from sentifuse.errors import SentifuseError as SentifuseError
    from sentifuse.fusion.batch import Batch as Batch
    from sentifuse.fusion.batch import Output as Output
    from sentifuse.fusion.batch import context_and_main as context_and_main
    from sentifuse.fusion.dataset import UtteranceDataset as UtteranceDataset
    from sentifuse.fusion.head import Head as Head
    from sentifuse.manifests.labels import read_labels as read_labels
    from sentifuse.numerics.masking import masked_mean as masked_mean
    from sentifuse.pipeline.settings import Unreadable as Unreadable
    from sentifuse.workspace.predicting import Predictor as Predictor

__version__ = "0.7.2"

_MODULES = {
    "Batch": "fusion.batch",
    "Head": "fusion.head",
    "Output": "fusion.batch",
    "Predictor": "workspace.predicting",
    "SentifuseError": "errors",
    "Store": "cache.store",
    "Unreadable": "pipeline.settings",
    "UtteranceDataset": "fusion.dataset",
    "context_and_main": "fusion.batch",
    "masked_mean": "numerics.masking",
    "read_labels": "manifests.labels",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sentifuse' has no attribute '{name}'")
    return getattr(importlib.import_module(f"sentifuse.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
