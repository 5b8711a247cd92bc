"""Figures that Jupyter displays, and that need neither pyplot nor a screen."""

import io

from matplotlib.figure import Figure


class InlineFigure(Figure):
    """A figure with the representation that Jupyter asks for."""

    def _repr_png_(self) -> bytes:
        return render_png(self)


def create_figure(width: float = 7.5, height: float = 4.8) -> InlineFigure:
    """Return an empty figure of that size in inches, with constrained layout."""
    return InlineFigure(figsize=(width, height), layout="constrained")


def render_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG image for display."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()
