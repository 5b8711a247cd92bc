"""Results go to standard output, and progress to standard error."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import click

from abstraction.utils.progress import log_message, notify_on_compile

BAD_INPUT = 2
OPTIMISTIC = 3  # real episodes contradict the result
INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


@cache  # so that it is printed once
def _announce_compiling() -> None:
    log_message("compiling code that later runs will load from disk")


@contextmanager
def stage(description: str) -> Iterator[None]:
    """Log the duration of the block, and whether numba compiles in it."""
    start_time = time.perf_counter()
    with notify_on_compile(_announce_compiling):
        yield
    log_message(f"{description} in {time.perf_counter() - start_time:.1f} s")


def to_json(figures: Mapping[str, object]) -> str:
    return json.dumps(figures, allow_nan=False)
