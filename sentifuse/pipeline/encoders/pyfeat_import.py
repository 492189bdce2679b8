"""Importing py-feat wherever it is installed, and finding out early if that fails."""

import importlib
import subprocess
import sys
from importlib.util import find_spec
from types import ModuleType
from typing import Any

INSTALL_PYFEAT = "py-feat is not installed; `pip install py-feat` adds it"


def import_pyfeat() -> ModuleType:
    """Import py-feat, but defer its import of torchcodec, which we never use and which usually needs CUDA 13."""

    def video_decoder(*arguments: Any, **options: Any) -> Any:
        return importlib.import_module("torchcodec.decoders").VideoDecoder(*arguments, **options)

    stand_ins = {
        name: ModuleType(name) for name in ("torchcodec", "torchcodec.decoders") if "torchcodec" not in sys.modules
    }
    for module in stand_ins.values():
        module.VideoDecoder = video_decoder  # type: ignore[attr-defined]
    sys.modules.update(stand_ins)
    try:
        return importlib.import_module("feat")
    finally:
        for name in stand_ins:
            del sys.modules[name]


def pyfeat_fault() -> str | None:
    """Why py-feat can't be used, if so. It is tried in another process, since it changes torch's settings."""
    if not find_spec("feat"):
        return INSTALL_PYFEAT
    code = f"from {__name__} import import_pyfeat; import_pyfeat().Detectorv2"
    if not (done := subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)).returncode:
        return None
    cause = [*filter(None, done.stderr.splitlines())] or ["it crashed"]
    return (
        f"py-feat can't be imported ({cause[-1].strip()}); install torch and torchvision from one source, then py-feat"
    )
