"""Atomic writes and temporary files, which neither a failure nor a signal leaves behind."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from abstraction.utils.signals import unwind_on_sigterm


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. On success, that file replaces `path`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no directory {target.parent}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    temporary_path = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    with unwind_on_sigterm():
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def open_temporary_directory() -> Iterator[Path]:
    """Yield a new directory, which is removed afterwards."""
    with unwind_on_sigterm(), TemporaryDirectory() as directory:
        yield Path(directory)
