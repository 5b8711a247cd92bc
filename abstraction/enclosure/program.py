"""A function of some inputs, as a tree of paths that grows when a box reaches a new branch."""

import math
import threading
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from abstraction.enclosure import interpreter, registers
from abstraction.enclosure.elementary import compute_real_power
from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.graph import Graph
from abstraction.enclosure.interpreter import BRANCH, IF_FALSE, ROOT_SEGMENT, UNTRACED
from abstraction.enclosure.lowering import Instruction, Lowering
from abstraction.enclosure.rebinding import Rebinder, is_raised_by_kernel, locate_error
from abstraction.enclosure.simd import LANE_COUNT
from abstraction.enclosure.tracing import MAX_DECISIONS, PathLimitError, Trace

MAX_TRACED_OPERATIONS = 1_000_000  # on all the paths of a program


class Outcome(IntEnum):
    """How a path ends. The first four have the values of the step statuses."""

    RUNNING = 0
    UNSAFE_NONTERMINAL = 1
    UNSAFE = 2
    GOAL = 3
    UNKNOWN = 4  # past a limit on paths
    RAISES = 5
    EXCLUDED = 6  # the traced function discards the path


class Leaf(NamedTuple):
    """The end of a path. `outputs` has nodes, and is empty if the results are unknown."""

    outcome: Outcome
    outputs: tuple[int, ...] = ()
    is_unchanged: tuple[bool, ...] = ()
    error: EnclosureError | None = None


class Paths(NamedTuple):
    """One column for each box and each of its feasible paths."""

    box_index: np.ndarray  # (paths,)
    leaf_index: np.ndarray  # (paths,) into `leaves`
    leaves: tuple[Leaf, ...]
    workspace: "Workspace"
    values: np.ndarray  # (outputs, rows, paths): the rows of the outputs' registers


class Workspace:
    """What the programs of one kernel share. `lock` guards all of it.

    Parameters
    ----------
    symbols : sequence of int
        The inputs on which affine forms depend.
    noise_mask : int
        The bit mask of the inputs that are noise.
    """

    def __init__(self, symbols: Sequence[int], noise_mask: int) -> None:
        self.symbols = tuple(symbols)
        self.noise_mask = noise_mask
        self.graph = Graph()
        self.rebinder = Rebinder()
        self.quanta: dict[int, float] = {}
        self.lock = threading.RLock()

    def trace_path(
        self, function: Callable[[], Leaf], prefix: Sequence[bool], point: Sequence[float]
    ) -> tuple[Trace, Leaf]:
        """Run `function` along the path that starts with `prefix` and then follows `point`."""
        symbol_mask = sum(1 << index for index in self.symbols)
        trace = Trace(self.graph, symbol_mask, self.noise_mask, prefix, point, compute_real_power)
        with self.lock, trace.activate():
            try:
                return trace, function()
            except PathLimitError:
                return trace, Leaf(Outcome.UNKNOWN)
            except Exception as error:
                if is_raised_by_kernel(error):
                    return trace, Leaf(Outcome.RAISES)
                # The path may be infeasible, so the error waits until a box reaches it.
                outcome = Outcome.UNKNOWN
                located = None if isinstance(error, IndexError) else locate_error(error)
                return trace, Leaf(outcome, error=located)


class _Image(NamedTuple):
    """The arrays that the interpreter reads. Threads keep using one while the tree grows."""

    code: np.ndarray
    parameters: np.ndarray
    segments: np.ndarray
    output_offsets: np.ndarray
    constants: np.ndarray  # the registers that precede the origin
    register_count: int
    leaves: tuple[Leaf, ...]


class _Table:
    """An array that grows by rows. Earlier views of it stay valid."""

    def __init__(self, dtype: type, *row_shape: int) -> None:
        self._array: np.ndarray = np.empty((64, *row_shape), dtype)
        self.size = 0

    def extend(self, rows: Sequence[object]) -> None:
        end = self.size + len(rows)
        if end > len(self._array):
            self._array = np.resize(self._array, (2 * end, *self._array.shape[1:]))
        if rows:
            self._array[self.size : end] = rows
        self.size = end

    def get_view(self) -> np.ndarray:
        return self._array[: self.size]


class Program:
    """Encloses a function on batches of boxes. It is thread-safe.

    Parameters
    ----------
    workspace : Workspace
        The graph in which `function` is traced.
    function : callable
        Reads its inputs from the active trace, and returns a `Leaf`.
    output_count : int
        The number of outputs of a leaf.
    affine : bool
        Whether `run` returns all rows of a register, and not only its interval.
    max_paths : int
        A box that would have more paths gets an unknown result for the remaining ones.
    """

    def __init__(
        self,
        workspace: Workspace,
        function: Callable[[], Leaf],
        output_count: int,
        affine: bool,
        max_paths: int,
    ) -> None:
        self._workspace = workspace
        self._function = function
        self._output_count = output_count
        self._max_paths = max_paths
        self._register_rows = registers.COEFFICIENTS + len(workspace.symbols)
        self._register_size = self._register_rows * LANE_COUNT
        self._output_rows = self._register_rows if affine else 2
        self._code = _Table(np.int64, interpreter.INSTRUCTION_SIZE)
        self._parameters = _Table(np.float64)
        self._segments = _Table(np.int64, 6)
        self._output_offsets = _Table(np.int64, output_count * self._output_rows)
        self._constants: dict[float, int] = {}
        self._leaves: list[Leaf] = []
        self._prefixes: dict[int, tuple[bool, ...]] = {ROOT_SEGMENT: ()}
        self._register_count = 0
        self._operation_count = 0
        self._segments.extend([(0, 0, 0, 0, 0, self._add_leaf(Leaf(Outcome.UNKNOWN), []))])
        self._segments.extend([(0, 0, 0, 0, 0, UNTRACED)])
        self._image = self._create_image()

    def run(self, lower: np.ndarray, upper: np.ndarray) -> Paths:
        """Enclose the function on the boxes (inputs, n).

        Raises
        ------
        EnclosureError
            If a box reaches an operation that has no rule, or if tracing exceeds its budget.
        """
        input_count, box_count = lower.shape
        boxes = np.zeros((input_count, 2, -(-box_count // LANE_COUNT) * LANE_COUNT))
        boxes[:, 0, :box_count] = lower
        boxes[:, 1, :box_count] = upper
        capacity = 2 * box_count + 8 * LANE_COUNT
        indices = np.empty((2, capacity), np.int64)
        values = np.empty((self._output_count * self._output_rows, capacity))
        stack = np.empty(LANE_COUNT + 4 * MAX_DECISIONS + 16, np.int64)
        first_box = path_count = 0
        while True:
            image = self._image
            memory = _allocate_aligned(
                image.constants.size + image.register_count * self._register_size
            )
            memory[: image.constants.size] = image.constants
            first_box, path_count, segment, box = interpreter.run_tree(
                *image[:4], memory, boxes, stack, indices, values, len(self._workspace.symbols),
                image.constants.size, self._max_paths, box_count, first_box, path_count,
            )  # fmt: skip
            if segment >= 0:
                with np.errstate(invalid="ignore"):
                    self._extend_tree(segment, (boxes[:, :, box] / 2).sum(axis=1).tolist())
            elif first_box < box_count:
                indices = np.hstack([indices, np.empty_like(indices)])
                values = np.hstack([values, np.empty_like(values)])
            else:
                break
        box_index, leaf_index = indices[:, :path_count]
        for index, leaf in enumerate(image.leaves):
            if leaf.error is not None and (leaf_index == index).any():
                raise EnclosureError(*leaf.error.args)
        values = values.reshape(self._output_count, self._output_rows, indices.shape[1])
        values = values[:, :, :path_count]
        return Paths(box_index, leaf_index, image.leaves, self._workspace, values)

    def _extend_tree(self, segment: int, point: Sequence[float]) -> None:
        """Trace a path from the untraced `segment` to a leaf."""
        workspace = self._workspace
        with workspace.lock:
            if segment not in self._prefixes:  # another thread has traced it
                return
            prefix = self._prefixes[segment]
            if self._operation_count > MAX_TRACED_OPERATIONS:
                raise EnclosureError(
                    f"the kernel has too many paths: the first {len(self._leaves):,} have more "
                    f"than {MAX_TRACED_OPERATIONS:,} operations"
                )
            trace, leaf = workspace.trace_path(self._function, prefix, point)
            self._operation_count += trace.operation_count
            self._add_path(segment, len(prefix), trace.decisions, leaf)
            del self._prefixes[segment]
            self._image = self._create_image()

    def _add_path(
        self, segment: int, known_depth: int, decisions: list[tuple[int, bool]], leaf: Leaf
    ) -> None:
        workspace = self._workspace
        lowering = Lowering(
            workspace.graph,
            workspace.symbols,
            workspace.quanta,
            self._register_size,
            self._get_constant_register,
        )
        outcomes = tuple(outcome for _, outcome in decisions)
        begin = 0
        for depth, (condition, outcome) in enumerate(decisions):
            register = lowering.get_register(condition)
            if depth >= known_depth:  # earlier segments exist, and have the same registers
                child = self._segments.size
                self._segments.extend([(0, 0, 0, 0, 0, UNTRACED)] * 2)
                self._set_segment(segment, lowering.instructions[begin:], BRANCH)
                self._segments.get_view()[segment, IF_FALSE - 1 : -1] = register, child, child + 1
                self._prefixes[child + (not outcome)] = (*outcomes[:depth], not outcome)
                segment = child + outcome
            begin = len(lowering.instructions)
            lowering.assume(condition, outcome)
        outputs = [lowering.get_output_register(node, leaf.outputs) for node in leaf.outputs]
        self._set_segment(segment, lowering.instructions[begin:], self._add_leaf(leaf, outputs))
        self._register_count = max(self._register_count, len(lowering.instructions))

    def _set_segment(self, segment: int, instructions: list[Instruction], leaf_index: int) -> None:
        begin = self._code.size
        self._code.extend([instruction[:-1] for instruction in instructions])
        self._parameters.extend([instruction[-1] for instruction in instructions])
        self._segments.get_view()[segment] = begin, self._code.size, 0, 0, 0, leaf_index

    def _add_leaf(self, leaf: Leaf, outputs: list[int]) -> int:
        outputs = outputs or [self._get_constant_register(math.nan)] * self._output_count
        rows = range(self._output_rows)
        offsets = [register + row * LANE_COUNT for register in outputs for row in rows]
        self._output_offsets.extend([offsets])
        self._leaves.append(leaf)
        return len(self._leaves) - 1

    def _get_constant_register(self, value: float) -> int:
        index = self._constants.setdefault(
            value if math.isfinite(value) else math.inf, len(self._constants)
        )
        return -(index + 1) * self._register_size

    def _create_image(self) -> _Image:
        values = np.array(list(self._constants)[::-1]).reshape(-1, 1)
        is_known = np.isfinite(values)
        constants = np.zeros((len(values), self._register_rows, LANE_COUNT))
        constants[:, registers.LOWER] = np.where(is_known, values, -np.inf)
        constants[:, registers.UPPER] = values
        constants[:, registers.CENTER] = np.where(is_known, values, 0)
        constants[:, registers.REMAINDER] = np.where(is_known, 0, np.inf)
        constants[:, registers.MAGNITUDE] = abs(values)
        return _Image(
            self._code.get_view(),
            self._parameters.get_view(),
            self._segments.get_view().copy(),
            self._output_offsets.get_view(),
            constants.ravel(),
            self._register_count,
            tuple(self._leaves),
        )


def _allocate_aligned(size: int) -> np.ndarray:
    """Return `size` uninitialised float64 values that start on a cache line."""
    memory = np.empty(size + LANE_COUNT)
    offset = -memory.ctypes.data // memory.itemsize % LANE_COUNT
    return memory[offset : offset + size]
