"""Writes millions of lines quickly, by formatting each distinct token once."""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import BinaryIO, NamedTuple

import numpy as np

from abstraction.formats.explicit import ExplicitModel
from abstraction.utils.jit import jit

BATCH_LINE_COUNT = 2**16


class Column(NamedTuple):
    """One field of each line: line i has the text `tokens[indices[i]]`."""

    tokens: np.ndarray  # of dtype bytes
    indices: np.ndarray

    @property
    def text(self) -> np.ndarray:
        """The text of each line."""
        return self.tokens[self.indices]


def join_text(*parts: np.ndarray | bytes) -> np.ndarray:
    """Concatenate byte strings, element by element."""
    return reduce(np.strings.add, map(np.asarray, parts))


def format_range(count: int) -> np.ndarray:
    """Return the integers below `count` as byte strings."""
    return np.arange(count).astype(f"S{len(str(count))}")


def format_numbers(values: np.ndarray, suffix: bytes = b"", prefix: bytes = b"") -> Column:
    """Format `values` in the shortest text that reads back exactly."""
    distinct = np.unique(values)
    tokens = [prefix + repr(value).encode() + suffix for value in distinct.tolist()]
    return Column(np.array(tokens, bytes), np.searchsorted(distinct, values))


def format_probabilities(model: ExplicitModel, entries: slice, suffix: bytes = b"") -> list[Column]:
    """Format the probability, or the interval, of some entries of `model.matrix`."""
    if model.lower is None:
        return [format_numbers(model.matrix.data[entries], suffix)]
    lower = format_numbers(model.lower[entries], b",", prefix=b"[")
    return [lower, format_numbers(model.matrix.data[entries], b"]" + suffix)]


def iter_row_batches(offsets: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield ranges of the rows of a CSR array, each with about `BATCH_LINE_COUNT` entries."""
    rows = np.searchsorted(offsets, np.arange(0, offsets[-1], BATCH_LINE_COUNT))
    return pairwise(np.unique(np.r_[rows, len(offsets) - 1]).tolist())


def write_lines(file: BinaryIO, *columns: Column) -> None:
    """Write the fields of each line, with no separator or terminator."""
    tables = [tokens.view(np.uint8).reshape(len(tokens), tokens.itemsize) for tokens, _ in columns]
    indices = [column.indices.astype(np.int64, copy=False) for column in columns]
    offsets = np.zeros(len(indices[0]) + 1, np.int64)
    for table, column_indices in zip(tables, indices, strict=True):
        _copy_tokens(table, column_indices, offsets[1:], np.empty(0, np.uint8))
    out = np.empty(np.cumsum(offsets, out=offsets)[-1], np.uint8)
    for table, column_indices in zip(tables, indices, strict=True):
        _copy_tokens(table, column_indices, offsets[:-1], out)
    file.write(out.data)


@jit
def _copy_tokens(
    table: np.ndarray, indices: np.ndarray, cursors: np.ndarray, out: np.ndarray
) -> None:
    """Advance each line's cursor past its null-terminated token. Copy it, unless `out` is empty."""
    for line in range(len(indices)):
        position = np.uint64(cursors[line])
        for byte in table[indices[line]]:
            if byte == 0:
                break
            if len(out):
                out[position] = byte
            position += np.uint64(1)
        cursors[line] = position
