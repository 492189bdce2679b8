"""Reading a pickle of arrays and plain containers, without letting it run anything."""

import collections
import math
import mmap
import pickle
import pickletools
import re
import sys
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sentifuse.errors import SentifuseError

PLAIN_TYPE = re.compile(r"[biufSUO]\d+")


class _Type:
    """Stands in for numpy.dtype, whose pickled state could otherwise pass raw bytes off as pointers."""

    def __init__(self, code: str, *_: object) -> None:
        if not PLAIN_TYPE.fullmatch(code):
            raise pickle.UnpicklingError(f"it holds an array of the type {code}")
        self.dtype = np.dtype("O" if code.startswith("O") else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, kind, fortran, data = state
        if self.size or (kind.dtype.hasobject and len(data) != math.prod(shape)):
            raise pickle.UnpicklingError("an array's size does not match its content")
        super().__setstate__((1, shape, np.dtype(kind.dtype), fortran, data))
        _checked(self)


def _checked(values: Any) -> Any:
    """Refuse text with invalid characters, which NumPy accepts and then fails to read."""
    if values.dtype.kind == "U":
        characters = np.frombuffer(values.tobytes(), np.dtype("u4").newbyteorder(values.dtype.byteorder))
        if characters.max(initial=0) > sys.maxunicode:
            raise pickle.UnpicklingError("a text holds a character that does not exist")
    return values


def _from_buffer(data: bytes, kind: _Type, shape: tuple[int, ...], order: Any, axes: Any = None) -> Any:
    values = _checked(np.frombuffer(data, kind.dtype))
    return values.reshape(shape, order=order) if axes is None else values.reshape(shape).transpose(axes)


def _to_bytes(text: str, encoding: str = "latin1") -> bytes:
    return text.encode("latin1") if isinstance(text, str) else bytes(memoryview(text))


def _scalar(kind: _Type, data: Any) -> Any:
    """Rebuild a NumPy scalar. An empty string is a special case, as its type has a size of 0."""
    return (
        _checked(np.frombuffer(_to_bytes(data), kind.dtype))[0].item()
        if kind.dtype.itemsize
        else kind.dtype.type().item()
    )


ADMITTED: dict[str, Any] = {
    "numpy.ndarray": None,  # only ever named, as an argument of _reconstruct
    "numpy.dtype": _Type,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0).view(_Array),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _to_bytes,
    "builtins.bytes": lambda: b"",
    "collections.OrderedDict": collections.OrderedDict,
    "collections.defaultdict": lambda *_: {},
    **{f"builtins.{kind.__name__}": kind for kind in (dict, list, set, frozenset, tuple)},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}".replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if full not in ADMITTED:
            raise pickle.UnpicklingError(f"it asks for {full}")
        # A new function each time: a pickle can set attributes on whatever it is handed.
        return lambda *arguments: ADMITTED[full](*arguments)


def _check_sizes(file: BinaryIO) -> None:
    """Refuse sizes beyond the file's own. The unpickler would allocate them before it saw that the file is short."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for opcode, argument, position in pickletools.genops(content):  # type: ignore[arg-type]
            is_memo, is_frame = opcode.name.endswith("PUT"), opcode.name == "FRAME"
            if (is_memo and argument > (position or 0) + 1) or (is_frame and argument > len(content)):  # type: ignore[operator]
                raise pickle.UnpicklingError("it names a place that it does not have")


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            _check_sizes(file)
            return _Unpickler(file, encoding="latin1").load()
        except (
            pickle.UnpicklingError,
            EOFError,
            ValueError,
            TypeError,
            AttributeError,
            LookupError,
            OverflowError,
            RecursionError,
        ) as error:
            raise SentifuseError(
                f"{path} is no whole pickle of arrays, lists and dicts: {error}. Nothing in it was run. "
                "Download it again, or save it with NumPy arrays alone."
            ) from None
