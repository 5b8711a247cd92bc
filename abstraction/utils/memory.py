"""Refuses work that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

# Containers and batch systems cap memory through this file, which psutil does not read.
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


class TooLargeError(MemoryError, ValueError):
    """The input needs more memory than is available."""


def get_available_bytes() -> int:
    """Return the bytes that this process can still allocate."""
    free = psutil.virtual_memory().available
    if CGROUP_LIMIT.exists() and (limit := CGROUP_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def format_size(n_bytes: float) -> str:
    """Return text such as "1.5 GiB"."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if n_bytes < 1024 or unit == "PiB":
            break
        n_bytes /= 1024
    return f"{n_bytes:,.1f} {unit}"


def require_bytes(n_bytes: float, subject: str, advice: str, free: int | None = None) -> None:
    """Raise `TooLargeError` if `subject` needs more than `free` bytes (default: available)."""
    free = get_available_bytes() if free is None else free
    if n_bytes > free:
        raise TooLargeError(
            f"{subject} would need an estimated {format_size(n_bytes)} of memory, and "
            f"{format_size(free)} is available: {advice}"
        )
