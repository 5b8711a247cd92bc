"""Formatting of tables and rates, as text and as HTML."""

from collections.abc import Sequence
from html import escape

type Table = Sequence[Sequence[str]]  # the first row is the heading


def format_text_table(rows: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("   ".join(line).rstrip() for line in lines)


def format_html_table(rows: Table, before: Sequence[str] = (), after: Sequence[str] = ()) -> str:
    """Return `rows` between two lists of paragraphs. All text is escaped."""
    tags = ["th"] + ["td"] * (len(rows) - 1)
    body = "".join(
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(tags, rows, strict=True)
    )
    return f"{format_paragraphs(before)}<table>{body}</table>{format_paragraphs(after)}"


def format_paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def format_percent(rate: float) -> str:
    """Return a percentage with enough digits to distinguish it from 0 and from 100."""
    if 0 < rate < 1e-8:
        return "<1e-06%"
    digits = 3 + sum(rate > 1 - 10.0**-nines for nines in range(2, 7))
    return f"{100 * rate:.{digits}g}%"
