"""The container of a saved file: its header, its version, and validated access to its arrays."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import DTypeLike

from abstraction.formats import CONTROLLER_FORMATS, MODEL_FORMATS
from abstraction.utils.files import atomic_write

FORMAT = "uppaal-gym-mdp"
VERSION = 2
READABLE_VERSIONS = (1, 2)

type Header = dict[str, Any]
type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Archive:
    """An open file. Compiled code trusts indices, so every array is validated when it is read."""

    header: Header
    arrays: Mapping[str, np.ndarray]

    @property
    def version(self) -> int:
        return self.header["version"]

    def read_array(
        self,
        name: str,
        dtype: DTypeLike,
        shape: tuple[int, ...] | None,
        limit: float | None = None,
        allow_nan: bool = False,
    ) -> np.ndarray:
        """Return a finite array of `shape` (any length if None), with values in [0, `limit`)."""
        array = self.arrays[name]
        if array.dtype != dtype or (array.ndim != 1 if shape is None else array.shape != shape):
            raise ValueError(
                f"array {name!r} is damaged: it must be {np.dtype(dtype)} of shape "
                f"{'(n,)' if shape is None else shape}, got {array.dtype} of shape {array.shape}"
            )
        if array.dtype.kind == "f" and not allow_nan and not np.isfinite(array).all():
            raise ValueError(f"array {name!r} is damaged: it contains NaN or infinity")
        if limit is not None and array.size and not 0 <= array.min() <= array.max() < limit:
            raise ValueError(
                f"array {name!r} is damaged: its values must be in [0, {limit}), got "
                f"[{array.min()}, {array.max()}]"
            )
        return np.ascontiguousarray(array)

    def read_offsets(self, name: str, row_count: int) -> np.ndarray:
        """Return the row offsets of a compressed sparse row array."""
        offsets = self.read_array(name, np.int64, (row_count + 1,))
        if offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"array {name!r} is damaged: it must start at 0 and never decrease")
        return offsets


def write_archive(
    path: str | PathLike[str], kind: str, header: Header, arrays: Arrays, compress: bool = True
) -> None:
    """Write a file atomically. `header` has JSON values."""
    suffix = Path(path).suffix.lower()
    if suffix != ".npz" and suffix in MODEL_FORMATS | CONTROLLER_FORMATS:
        raise ValueError(f"save writes an .npz archive, not a {suffix} file: use export")
    text = json.dumps({"format": FORMAT, "version": VERSION, "kind": kind} | header)
    contents: dict[str, Any] = arrays | {"header": np.frombuffer(text.encode(), np.uint8)}
    write = np.savez_compressed if compress else np.savez
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        write(file, **contents)


@contextmanager
def open_archive(path: str | PathLike[str]) -> Iterator[Archive]:
    """Open a saved file. Any failure to read it, also in the block, is a `ValueError`."""
    with Path(path).expanduser().open("rb") as file:
        try:
            if file.read(4) != b"PK\x03\x04":
                raise ValueError("it is not an .npz archive")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                yield Archive(_read_header(arrays), arrays)
        # numpy parses an array's header as a Python literal, and allocates the size that it states.
        except (
            BadZipFile,
            EOFError,
            MemoryError,
            OSError,
            OverflowError,
            RuntimeError,
            SyntaxError,
            TokenError,
            zlib.error,
        ) as error:
            raise ValueError(f"cannot load {path}: it is truncated or damaged ({error})") from None
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"cannot load {path}: it is incomplete ({error})") from None
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from None


def _read_header(arrays: Mapping[str, np.ndarray]) -> Header:
    header = json.loads(arrays["header"].tobytes()) if "header" in arrays else {}
    if header.get("format") != FORMAT:
        raise ValueError(f"{FORMAT} did not write it")
    if header["version"] not in READABLE_VERSIONS:
        raise ValueError(
            f"it has format version {header['version']}, and this release reads versions up to "
            f"{VERSION}: upgrade {FORMAT}"
        )
    return header
