"""Renders to a frame or a window. matplotlib is imported on first use."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type DrawCallback = Callable[["Axes"], None]

OFFSCREEN_MODES = (None, "rgb_array", "ansi")
FIGURE_OPTIONS = {"figsize": (4.8, 4.0), "dpi": 100}
MARGINS = {"left": 0.15, "bottom": 0.13, "right": 0.96, "top": 0.91}
# From Okabe and Ito's palette for colour-blind readers.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
GREY = "#777777"


class Renderer:
    """The figure of one environment. A copy or a pickle starts without one."""

    def __init__(self) -> None:
        self._frame: Any = None
        self._window: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Renderer, ()

    def render_frame(self, draw: DrawCallback) -> np.ndarray:
        """Return what `draw` draws as a (height, width, 3) uint8 array."""
        if self._frame is None:
            from matplotlib.backends.backend_agg import FigureCanvasAgg
            from matplotlib.figure import Figure

            self._frame = FigureCanvasAgg(Figure(**FIGURE_OPTIONS)).figure  # type: ignore[arg-type]
        _redraw(self._frame, draw)
        return np.asarray(self._frame.canvas.buffer_rgba())[..., :3].copy()

    def show_window(self, draw: DrawCallback, fps: float) -> None:
        """Show what `draw` draws in a window, for the duration of one frame."""
        if self._window is None:
            from matplotlib import pyplot

            self._window = pyplot.figure(**FIGURE_OPTIONS)  # type: ignore[arg-type]
            if self._window.canvas.required_interactive_framework:
                self._window.show()
            else:
                logging.getLogger("uppaal_gym").warning(
                    "matplotlib has no display to open a window on: use render_mode='rgb_array'"
                )
        if self._window.canvas.required_interactive_framework:
            _redraw(self._window, draw)
            self._window.canvas.start_event_loop(1 / fps)

    def close(self) -> None:
        if self._window is not None:
            from matplotlib import pyplot

            pyplot.close(self._window)
        self._frame = self._window = None


def _redraw(figure: "Figure", draw: DrawCallback) -> None:
    axes = figure.axes[0] if figure.axes else figure.subplots(gridspec_kw=MARGINS)
    # Removing the last frame's artists is several times faster than `axes.clear()`.
    for artist in (*axes.lines, *axes.patches, *axes.texts, *axes.collections):
        artist.remove()
    axes.containers.clear()
    draw(axes)
    figure.canvas.draw()
