"""Progress bars and messages, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def log_message(text: str) -> None:
    """Print a line above any progress bar."""
    from tqdm import tqdm

    tqdm.write(text, file=sys.stderr)


@contextmanager
def progress_bar(label: str, total: int | None, unit: str, progress: bool | None) -> Iterator[Any]:
    """With `progress=None` it shows in terminals and notebooks. It reports compilation."""
    from tqdm import tqdm

    bar = tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        unit_scale=unit != "sweeps",
        mininterval=0.1 if sys.stderr.isatty() else 2,
        leave=False,
        delay=0 if progress else 0.3,
        disable=None if progress is None and "ipykernel" not in sys.modules else progress is False,
    )

    def show_compiling() -> None:
        bar.delay = 0
        bar.set_description_str(f"{label} (the first run also compiles)")

    with bar, notify_on_compile(show_compiling):
        yield bar


@contextmanager
def notify_on_compile(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` for each function that numba compiles, and not for one from its cache."""
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            callback()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
