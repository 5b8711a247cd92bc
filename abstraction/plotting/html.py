"""HTML displays that include a plot."""

import base64
from html import escape

from abstraction.plotting.figure import render_png
from abstraction.plotting.plot import plot
from abstraction.utils.tables import format_paragraphs


def format_html_with_plot(subject: object) -> str:
    """Return the text of `subject` and its plot as HTML."""
    png = base64.b64encode(render_png(plot(subject))).decode()
    lines = repr(subject).splitlines()
    image = f'<img alt="{escape(lines[0])}" src="data:image/png;base64,{png}">'
    return format_paragraphs(lines) + image
