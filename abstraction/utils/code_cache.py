"""The disk cache of compiled code. It replaces numba's, which only watches one source file.

An entry is named by a digest of all that the code depends on, and begins with its checksum. An
entry that is damaged or cannot be written only costs a compilation.
"""

import hashlib
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numba
import numpy as np

from abstraction.utils.code_digest import compute_digest
from abstraction.utils.files import atomic_write
from abstraction.utils.numba_internals import Dispatcher, get_user_cache_directory

CHECKSUM_SIZE = hashlib.sha256().digest_size


class CodeCache:
    """The entries of one jitted function."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def read(self, key: str) -> bytes | None:
        for path in self._get_paths(key):
            with suppress(OSError):
                contents = path.read_bytes()
                data = contents[CHECKSUM_SIZE:]
                if hashlib.sha256(data).digest() == contents[:CHECKSUM_SIZE]:
                    return data
        return None

    def write(self, key: str, data: bytes) -> None:
        for path in self._get_paths(key):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as temporary_path:
                    temporary_path.write_bytes(hashlib.sha256(data).digest() + data)
                return

    @cached_property
    def _digest(self) -> str:
        """Computed at the first call, when the globals of the function's module are defined."""
        versions = sys.implementation.cache_tag, np.__version__
        return compute_digest(versions, self._dispatcher.__module__, self._dispatcher)

    def _get_paths(self, key: str) -> list[Path]:
        name = f"{self._dispatcher.__name__}-{compute_digest(self._digest, key)}.nbc"
        return [directory / name for directory in get_cache_directories()]


def get_cache_directories() -> list[Path]:
    """Return the directories in order of preference."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "uppaal-gym-mdp")]
    package = Path(__file__).parents[1]
    return [package / "__pycache__" / "numba", Path(get_user_cache_directory(), "uppaal-gym-mdp")]
