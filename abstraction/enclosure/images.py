"""The cells that the image of a box meets. A wide image is split or cut to a strip."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from abstraction.enclosure.cells import CellGeometry
from abstraction.enclosure.dynamics import MAX_NOISE, Outcome, StepEnclosure
from abstraction.utils.jit import jit

MIN_CLIPPED_AREA = 9  # cells of a bounding box on two axes, from which it is clipped to a strip
STRIP_ERROR = 2.0**-40  # relative, of the arithmetic on strips
# A noise number is split if the image spans this many cells on an axis on which the remainder of
# its affine form is this share of a cell. The outer parts decide safety, so they are the smallest.
MIN_SPLIT_EXTENT = 5
MIN_SPLIT_REMAINDER = 0.05
NOISE_EDGES = np.array([0, 0.125, 0.5, 0.875, MAX_NOISE])


class Images(NamedTuple):
    """Paths as ranges of intervals on each axis, each cut to a strip on two axes."""

    owners: np.ndarray  # (paths,): the box or the choice of each path
    outcomes: np.ndarray  # (paths,)
    may_leave: np.ndarray  # (paths,)
    first: np.ndarray  # (axes, paths)
    last: np.ndarray  # (axes, paths)
    strip_axes: np.ndarray  # (2, paths): i < j
    strips: np.ndarray  # (4, paths): a, b, c and w, with |a·x[i] + b·x[j] − c| <= w


def enclose_images(
    geometry: CellGeometry,
    lower: np.ndarray,
    upper: np.ndarray,
    source_indices: np.ndarray | None,
    action: int,
) -> list[Images]:
    """Return images, owned by boxes, that together contain all steps from the boxes."""
    dynamics = geometry.dynamics
    noise_size = dynamics.functions.noise_size
    inexact_count = sum(not axis.exact for axis in geometry.grid.axes)
    is_affine = inexact_count > (0 if noise_size else 1)
    paths = dynamics.enclose_step(lower, upper, action, affine=is_affine)
    images = locate_images(geometry, paths, paths.box_index, source_indices)
    noise_indices = _choose_noise_splits(geometry, paths, images)
    boxes = np.flatnonzero(noise_indices >= 0)
    if not len(boxes):
        return [images]
    kept = np.flatnonzero(noise_indices[images.owners] < 0)
    parts = np.repeat(np.arange(len(NOISE_EDGES) - 1), len(boxes))
    boxes = np.tile(boxes, len(NOISE_EDGES) - 1)
    is_split = np.arange(noise_size)[:, None] == noise_indices[boxes]
    paths = dynamics.enclose_step(
        lower.take(boxes, axis=1),
        upper.take(boxes, axis=1),
        action,
        np.where(is_split, NOISE_EDGES[parts], 0),
        np.where(is_split, NOISE_EDGES[parts + 1], MAX_NOISE),
        affine=True,
    )
    return [
        Images(*(array.take(kept, axis=-1) for array in images)),
        locate_images(geometry, paths, boxes[paths.box_index], source_indices),
    ]


def locate_images(
    geometry: CellGeometry,
    paths: StepEnclosure,
    owners: np.ndarray,
    source_indices: np.ndarray | None,
) -> Images:
    """Return the images of `paths`. `source_indices` (axes, owners) has the owners' cells."""
    sources = None if source_indices is None else source_indices.take(owners, axis=1)
    first, last, may_leave = geometry.locate_intervals(paths, sources)
    strips = _find_strips(paths, last - first + 1)
    return Images(owners, paths.outcome, may_leave, first, last, *strips)


def list_cells(
    geometry: CellGeometry, images: Images, sizes: np.ndarray, owner_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct cells of each owner's images, as `indptr` and `cells`.

    `sizes` has the number of cells in the range of each image, or 0 to leave it out.
    """
    shape = geometry.grid.shape
    totals = np.bincount(images.owners, sizes, owner_count)
    listed = np.flatnonzero(sizes)
    listed = listed[np.argsort(images.owners[listed], kind="stable")]
    may_repeat = sizes < totals[images.owners]
    may_repeat |= (images.last - images.first >= np.array(shape)[:, None]).any(axis=0)
    axes = geometry.axes
    offsets = np.cumsum([0] + [len(each.lower) for each in axes[:-1]])
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    contributions = [
        (np.arange(len(each.lower)) + each.first_index) % each.axis.cells * stride
        for each, stride in zip(axes, strides, strict=True)
    ]
    counts = np.zeros(owner_count + 1, np.int64)
    cells = np.empty(int(totals.sum()), np.int64)
    _write_cells(
        listed,
        may_repeat[listed],
        np.ascontiguousarray(images.owners),
        images.first + offsets[:, None],
        images.last + offsets[:, None],
        images.strip_axes,
        images.strips,
        np.concatenate([each.lower for each in axes]),
        np.concatenate([each.upper for each in axes]),
        np.concatenate(contributions),
        np.empty(len(axes), np.int64),
        np.full(4 << int(totals.max(initial=0)).bit_length(), -1, np.int64),
        counts[1:],
        cells,
    )
    indptr = np.cumsum(counts)
    return indptr, cells[: indptr[-1]]


def _choose_noise_splits(
    geometry: CellGeometry, paths: StepEnclosure, images: Images
) -> np.ndarray:
    """Return, for each box, the noise number that makes its image wide and curved, or −1."""
    noise_indices = np.full(paths.box_count, -1)
    if paths.coefficients is None or paths.remainder is None:
        return noise_indices
    for j, each in enumerate(geometry.axes):
        if each.axis.step is not None or not geometry.dynamics.functions.noise_size:
            continue
        extents = images.last[j] - images.first[j] + 1
        wide = np.flatnonzero(extents >= MIN_SPLIT_EXTENT)
        with np.errstate(over="ignore"):
            cell_widths = (paths.upper[j, wide] - paths.lower[j, wide]) / extents[wide]
        effects = abs(paths.coefficients[j, len(geometry.axes) :].take(wide, axis=1))
        is_split = paths.remainder[j, wide] > MIN_SPLIT_REMAINDER * cell_widths
        is_split &= effects.max(axis=0) > cell_widths
        noise_indices[paths.box_index[wide[is_split]]] = effects[:, is_split].argmax(axis=0)
    return noise_indices


def _find_strips(paths: StepEnclosure, extents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each path with a large image, the strip that removes most of its bounding box.

    A long diagonal image fills little of that box. Its affine form is a zonotope, which lies in a
    strip along each of its generators.
    """
    strip_axes = np.zeros((2, len(paths.outcome)), np.int64)
    strips = np.zeros((4, len(paths.outcome)))
    if paths.coefficients is None or paths.center is None or paths.remainder is None:
        return strip_axes, strips
    best_ratios = np.ones(len(paths.outcome))
    for i, j in combinations(range(len(extents)), 2):
        is_wide = (
            (extents[i] > 1) & (extents[j] > 1) & (extents[i] * extents[j] >= MIN_CLIPPED_AREA)
        )
        wide = np.flatnonzero(is_wide & (paths.outcome == Outcome.RUNNING))
        if not len(wide):
            continue
        x_generators = paths.coefficients[i].take(wide, axis=1)
        y_generators = paths.coefficients[j].take(wide, axis=1)
        longest = abs(x_generators * y_generators).argmax(axis=0), np.arange(len(wide))
        a = y_generators[longest]
        b = -x_generators[longest]
        with np.errstate(all="ignore"):
            width = abs(a * x_generators + b * y_generators).sum(axis=0)
            box_width = np.zeros(len(wide))
            offset = np.zeros(len(wide))
            for factor, axis, generators in ((a, i, x_generators), (b, j, y_generators)):
                center = paths.center[axis, wide]
                remainder = paths.remainder[axis, wide]
                magnitude = abs(center) + abs(generators).sum(axis=0) + remainder
                width += abs(factor) * (remainder + STRIP_ERROR * magnitude)
                offset += factor * center
                box_width += abs(factor) * (paths.upper[axis, wide] - paths.lower[axis, wide]) / 2
            ratios = width / box_width
        is_better = (ratios < best_ratios[wide]) & (width > 1e-200) & (width < 1e200)
        selected = wide[is_better]
        best_ratios[selected] = ratios[is_better]
        strip_axes[:, selected] = [[i], [j]]
        strips[:, selected] = a[is_better], b[is_better], offset[is_better], width[is_better]
    return strip_axes, strips


@jit
def _write_cells(
    listed: np.ndarray,
    may_repeat: np.ndarray,
    owners: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    strip_axes: np.ndarray,
    strips: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    contributions: np.ndarray,
    position: np.ndarray,
    table: np.ndarray,
    counts: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Write the distinct `cells` of the `listed` paths, which are sorted by owner.

    `first` and `last` index the intervals of all axes: `lower`, `upper`, and what each one
    contributes to a cell's number. `table` is a hash table of positions in `cells`, in which those
    of earlier owners count as empty. Only the paths that `may_repeat` a cell use it.
    """
    size = begin = 0
    inner = len(position) - 1  # the axis of the inner loop
    for k in range(len(listed)):
        path = listed[k]
        if k > 0 and owners[path] != owners[listed[k - 1]]:
            begin = size
        a = strips[0, path]
        b = strips[1, path]
        least = strips[2, path] - strips[3, path]
        greatest = strips[2, path] + strips[3, path]
        x_axis = strip_axes[0, path]
        y_axis = strip_axes[1, path]
        is_repeatable = may_repeat[k]
        base = 0
        for axis in range(inner):
            position[axis] = first[axis, path]
            base += contributions[position[axis]]
        axis = 0
        while axis >= 0:
            # The least and the greatest value of a·x + b·y on a cell are at two of its corners.
            x = position[x_axis] if a else 0
            x_low = a * (lower[x] if a > 0 else upper[x])
            x_high = a * (upper[x] if a > 0 else lower[x])
            for index in range(first[inner, path], last[inner, path] + 1):
                if b:
                    y = index if y_axis == inner else position[y_axis]
                    is_above = x_low + b * (lower[y] if b > 0 else upper[y]) > greatest
                    is_below = x_high + b * (upper[y] if b > 0 else lower[y]) < least
                    if is_above if b > 0 else is_below:  # and so are the later cells
                        break
                    if is_above or is_below:
                        continue
                cell = base + contributions[index]
                if is_repeatable:
                    slot = (cell * 0x1E3779B97F4A7C15 >> 32) & (len(table) - 1)
                    while table[slot] >= begin and cells[table[slot]] != cell:
                        slot = (slot + 1) & (len(table) - 1)
                    if table[slot] >= begin:
                        continue
                    table[slot] = size
                cells[size] = cell
                size += 1
            axis = inner - 1
            while axis >= 0:
                index = position[axis]
                is_last = index == last[axis, path]
                position[axis] = first[axis, path] if is_last else index + 1
                base += contributions[position[axis]] - contributions[index]
                if not is_last:
                    break
                axis -= 1
        counts[owners[path]] = size - begin
