"""A kernel's `step`, `start`, `is_safe` and `allows` on batches of boxes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from abstraction.enclosure import registers
from abstraction.enclosure.coordinates import convert_to_coordinates, convert_to_observation
from abstraction.enclosure.errors import EnclosureError
from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.program import Leaf, Outcome, Paths, Program, Workspace
from abstraction.enclosure.values import Value, record, to_value
from abstraction.partition.coordinates import Coordinates, Polar
from abstraction.partition.grid import Grid

MAX_NOISE = 1 - 2.0**-53  # the greatest value of a noise number
MAX_PATHS = 256


class KernelFunctions(NamedTuple):
    """The functions of a kernel, plain or compiled by numba, and what they are called with."""

    start: Callable[..., Any]
    step: Callable[..., Any]
    is_safe: Callable[..., Any]
    allows: Callable[..., Any]
    parameters: object
    variable_count: int
    action_count: int
    noise_size: int
    start_noise_size: int
    dtype: np.dtype | str
    held_noise: bool = False


@dataclass(frozen=True, eq=False)
class StepEnclosure:
    """The results on a batch of boxes, with one column for each box and each feasible path.

    The interval (−inf, inf) stands for any value, NaN included. With an affine form, a result is
    `center + Σ coefficients[:, k] · e[k] ± remainder`, where e[k] in [−1, 1] is input k scaled to
    its box. The inputs are the variables and then the noise.
    """

    box_count: int
    box_index: np.ndarray  # (paths,)
    outcome: np.ndarray  # (paths,) uint8: an `Outcome` up to UNKNOWN
    lower: np.ndarray  # (variables, paths)
    upper: np.ndarray
    leaf_index: np.ndarray  # (paths,) into `leaves`
    leaves: tuple[Leaf, ...]
    workspace: Workspace  # has the nodes of `leaves`
    extra_bounds: np.ndarray  # (outputs, 2, paths): of the outputs that follow the variables
    center: np.ndarray | None = None  # (variables, paths)
    remainder: np.ndarray | None = None
    coefficients: np.ndarray | None = None  # (variables, inputs, paths)

    @property
    def reward_lower(self) -> np.ndarray:
        """The least reward on each path, if `enclose_step` was asked for rewards."""
        return self.extra_bounds[0, registers.LOWER]

    @property
    def reward_upper(self) -> np.ndarray:
        """The greatest reward on each path, if `enclose_step` was asked for rewards."""
        return self.extra_bounds[0, registers.UPPER]

    @property
    def rounding(self) -> np.ndarray:
        """A bound on the error in a result of `enclose_mean`, as (variables, paths)."""
        return self.extra_bounds[:, registers.UPPER]

    @property
    def is_unchanged(self) -> np.ndarray:
        """Whether each variable is exactly the input's, as (variables, paths)."""
        rows = [leaf.is_unchanged or (False,) * len(self.lower) for leaf in self.leaves]
        return np.array(rows, bool).T[:, self.leaf_index]

    def may(self, *outcomes: Outcome) -> np.ndarray:
        """Return whether each box may have one of `outcomes`."""
        return self._has_path([*outcomes, Outcome.UNKNOWN])

    def must(self, *outcomes: Outcome) -> np.ndarray:
        """Return whether each box is certain to have one of `outcomes`."""
        return ~self.may(*(set(Outcome) - set(outcomes)))

    def _has_path(self, outcomes: list[Outcome]) -> np.ndarray:
        is_selected = np.zeros(len(Outcome), bool)
        is_selected[outcomes] = True
        result = np.zeros(self.box_count, bool)
        result[self.box_index[is_selected[self.outcome]]] = True
        return result


class EnclosedDynamics:
    """Encloses the compiled functions of a kernel. It is thread-safe and releases the GIL.

    Boxes are closed, and are given as two (variables, n) arrays `lower` and `upper`. Every method
    raises `EnclosureError` if a box reaches an operation that has no rule.

    Parameters
    ----------
    functions : KernelFunctions
        The kernel.
    grid : Grid, optional
        If it has coordinates, boxes and results are in those. Affine forms do not depend on its
        exact axes.
    max_paths : int
        The limit on the paths of one box. The remaining ones have the outcome `UNKNOWN`.
    """

    def __init__(
        self, functions: KernelFunctions, grid: Grid | None = None, max_paths: int = MAX_PATHS
    ) -> None:
        self.functions = functions
        self.grid = grid
        self.dtype = np.dtype(functions.dtype)
        coordinates = None if grid is None else grid.coordinates
        if not isinstance(coordinates, Polar | Coordinates | None):
            raise EnclosureError(f"the coordinates {coordinates} have no enclosure rule")
        self.coordinates: Polar | Coordinates | None = coordinates
        self.axis_count = functions.variable_count if grid is None else len(grid.axes)
        self._max_paths = max_paths
        self._programs: dict[Hashable, Program] = {}
        exact_axes = [] if grid is None else [i for i, axis in enumerate(grid.axes) if axis.exact]
        symbols = [i for i in range(self.axis_count + functions.noise_size) if i not in exact_axes]
        self.workspace = Workspace(symbols, noise_mask=-1 << self.axis_count)
        self.start_workspace = Workspace(range(functions.start_noise_size), noise_mask=-1)

    def enclose_step(
        self,
        lower: np.ndarray,
        upper: np.ndarray,
        action: int,
        noise_lower: np.ndarray | None = None,
        noise_upper: np.ndarray | None = None,
        affine: bool = False,
        rewards: bool = False,
    ) -> StepEnclosure:
        """Enclose the next state, rounded to the observation's dtype.

        Parameters
        ----------
        lower, upper : ndarray
            The boxes of states.
        action : int
            The index of the action.
        noise_lower, noise_upper : ndarray, optional
            The boxes of noise, as (noise_size, n) or (noise_size, 1). The default is all noise.
        affine : bool
            Whether to return affine forms.
        rewards : bool
            Whether to enclose the reward.

        Returns
        -------
        StepEnclosure
            The paths, which also fork on termination and on the safety of the next state.
        """
        noise = _broadcast_noise(
            self.functions.noise_size, noise_lower, noise_upper, lower.shape[1]
        )
        return self.enclose_function(
            ("step", int(action), rewards),
            partial(self._trace_step, int(action), rewards),
            np.vstack([lower, noise[0]]),
            np.vstack([upper, noise[1]]),
            affine=affine,
            extra_count=int(rewards),
        )

    def enclose_start(
        self, noise_lower: np.ndarray | None = None, noise_upper: np.ndarray | None = None
    ) -> StepEnclosure:
        """Enclose the first state for boxes of start noise, by default one that has all of it.

        A path that raises starts no episode, and is left out.
        """
        count = 1 if noise_lower is None else noise_lower.shape[1]
        noise = _broadcast_noise(self.functions.start_noise_size, noise_lower, noise_upper, count)
        program = self._get_program(
            "start", self._trace_start, self.start_workspace, self.axis_count
        )
        return self._create_enclosure(program.run(*noise), count, Outcome.EXCLUDED)

    def enclose_is_safe(
        self, lower: np.ndarray, upper: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether `is_safe` may hold, and whether it must hold, in each box."""
        return self._enclose_condition("is_safe", self.trace_is_safe, lower, upper)

    def enclose_allows(
        self, lower: np.ndarray, upper: np.ndarray, action: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether `allows` may hold, and whether it must hold, in each box."""

        def trace_allows(state: tuple[Value, ...]) -> object:
            return self._call(self.workspace, self.functions.allows, state, to_value(int(action)))

        return self._enclose_condition(("allows", int(action)), trace_allows, lower, upper)

    def enclose_predicate(
        self, function: Callable[..., object], lower: np.ndarray, upper: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether `function(state)` may hold, and whether it must hold, in each box."""
        convert = self.workspace.rebinder.convert
        return self._enclose_condition(function, lambda x: convert(function)(x), lower, upper)

    def enclose_observations(
        self, lower: np.ndarray, upper: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Convert boxes in the grid's coordinates to boxes that contain their observations."""
        if self.coordinates is None:
            return lower, upper

        def trace_observation() -> Leaf:
            return Leaf(Outcome.RUNNING, tuple(value.node for value in self.trace_state()[0]))

        count = self.functions.variable_count
        program = self._get_program("observations", trace_observation, self.workspace, count)
        paths = program.run(lower, upper)
        hull_lower = np.full((count, lower.shape[1]), np.inf)
        hull_upper = -hull_lower
        np.minimum.at(hull_lower.T, paths.box_index, paths.values[:, registers.LOWER].T)
        np.maximum.at(hull_upper.T, paths.box_index, paths.values[:, registers.UPPER].T)
        return hull_lower, hull_upper

    def enclose_function(
        self,
        key: Hashable,
        function: Callable[[], Leaf],
        lower: np.ndarray,
        upper: np.ndarray,
        affine: bool = False,
        extra_count: int = 0,
    ) -> StepEnclosure:
        """Enclose a traced `function`, whose program is cached under `key`.

        Its outputs are one value for each axis, and then `extra_count` more.
        """
        program = self._get_program(
            key, function, self.workspace, self.axis_count + extra_count, affine
        )
        paths = program.run(lower, upper)
        return self._create_enclosure(paths, lower.shape[1], Outcome.UNKNOWN, affine)

    # These methods need an active trace.

    def trace_state(self) -> tuple[tuple[Value, ...], list[Value]]:
        """Return the observation that the inputs stand for, and the inputs."""
        graph = self.workspace.graph
        point = [Value(graph.add_input(index)) for index in range(self.axis_count)]
        state = point
        if self.coordinates is not None:
            state = convert_to_observation(self.coordinates, point, self.workspace.rebinder)
        if self.dtype == np.float32:
            graph.float32_nodes.update(value.node for value in state)
        return tuple(state), point

    def trace_transition(
        self, state: tuple[Value, ...], action: int | Value
    ) -> tuple[tuple[Value, ...], Value, Value]:
        """Return the rounded next state, the reward and whether the episode terminates."""
        indices = range(self.axis_count, self.axis_count + self.functions.noise_size)
        noise = tuple(Value(self.workspace.graph.add_input(index)) for index in indices)
        result = self._call(self.workspace, self.functions.step, state, to_value(action), noise)
        return self._round_state(result[0]), to_value(result[1]), to_value(result[2]).to_boolean()

    def trace_is_safe(self, state: tuple[Value, ...]) -> object:
        """Return the result of the kernel's `is_safe`."""
        return self._call(self.workspace, self.functions.is_safe, state)

    def trace_outcome(self, state: tuple[Value, ...], terminated: Value) -> Outcome:
        """Decide the outcome of a step that ends in `state`."""
        if terminated:
            return Outcome.GOAL if self.trace_is_safe(state) else Outcome.UNSAFE
        return Outcome.RUNNING if self.trace_is_safe(state) else Outcome.UNSAFE_NONTERMINAL

    def _trace_step(self, action: int, rewards: bool) -> Leaf:
        state, point = self.trace_state()
        next_state, reward, terminated = self.trace_transition(state, action)
        outcome = self.trace_outcome(next_state, terminated)
        outputs = self._trace_coordinates(self.workspace, next_state, (state, point))
        is_unchanged = tuple(new == old.node for new, old in zip(outputs, point, strict=True))
        return Leaf(outcome, (*outputs, reward.node) if rewards else outputs, is_unchanged)

    def _trace_start(self) -> Leaf:
        workspace = self.start_workspace
        indices = range(self.functions.start_noise_size)
        noise = tuple(Value(workspace.graph.add_input(index)) for index in indices)
        state = self._round_state(self._call(workspace, self.functions.start, noise))
        is_safe = self._call(workspace, self.functions.is_safe, state)
        outcome = Outcome.RUNNING if is_safe else Outcome.UNSAFE_NONTERMINAL
        return Leaf(outcome, self._trace_coordinates(workspace, state, None))

    def _trace_coordinates(
        self,
        workspace: Workspace,
        state: Sequence[Value],
        source: tuple[Sequence[Value], Sequence[Value]] | None,
    ) -> tuple[int, ...]:
        if self.coordinates is not None:
            state = convert_to_coordinates(self.coordinates, state, workspace.rebinder, source)
        if len(state) != self.axis_count:
            raise EnclosureError(f"expected {self.axis_count} coordinates, got {len(state)}")
        return tuple(value.node for value in state)

    def _call(self, workspace: Workspace, function: object, *arguments: object) -> Any:
        convert = workspace.rebinder.convert
        return convert(function)(convert(self.functions.parameters), *arguments)

    def _round_state(self, state: Sequence[object]) -> tuple[Value, ...]:
        values = [Value(to_value(value).node) for value in state]
        if self.dtype == np.float32:
            values = [record(Op.ROUND_TO_FLOAT32, value) for value in values]
        return tuple(values)

    def _enclose_condition(
        self,
        key: Hashable,
        condition: Callable[[tuple[Value, ...]], object],
        lower: np.ndarray,
        upper: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        def trace_condition() -> Leaf:
            return Leaf(Outcome.GOAL if condition(self.trace_state()[0]) else Outcome.RUNNING)

        paths = self.enclose_function(key, trace_condition, lower, upper)
        return paths.may(Outcome.GOAL), paths.must(Outcome.GOAL)

    def _get_program(
        self,
        key: Hashable,
        function: Callable[[], Leaf],
        workspace: Workspace,
        output_count: int,
        affine: bool = False,
    ) -> Program:
        with workspace.lock:
            if (key, affine) not in self._programs:
                self._programs[key, affine] = Program(
                    workspace, function, output_count, affine, self._max_paths
                )
            return self._programs[key, affine]

    def _create_enclosure(
        self,
        paths: Paths,
        box_count: int,
        if_raised: Outcome,
        affine: bool = False,
    ) -> StepEnclosure:
        box_index, leaf_index, leaves, workspace, values = paths
        outcomes = np.array([leaf.outcome for leaf in leaves], np.uint8)
        outcomes[outcomes == Outcome.RAISES] = if_raised
        if Outcome.EXCLUDED in outcomes:
            kept = outcomes[leaf_index] != Outcome.EXCLUDED
            box_index = box_index[kept]
            leaf_index = leaf_index[kept]
            values = values[:, :, kept]
        state = values[: self.axis_count]
        optional = {}
        if affine:
            optional["center"] = state[:, registers.CENTER]
            optional["remainder"] = state[:, registers.REMAINDER]
            coefficients = state[:, registers.COEFFICIENTS :]
            input_count = self.axis_count + self.functions.noise_size
            if len(self.workspace.symbols) < input_count:
                coefficients = np.zeros((self.axis_count, input_count, len(box_index)))
                coefficients[:, list(self.workspace.symbols)] = state[:, registers.COEFFICIENTS :]
            optional["coefficients"] = coefficients
        return StepEnclosure(
            box_count,
            box_index,
            outcomes[leaf_index],
            state[:, registers.LOWER],
            state[:, registers.UPPER],
            leaf_index,
            leaves,
            workspace,
            values[self.axis_count :, :2],
            **optional,
        )


def _broadcast_noise(
    size: int, lower: np.ndarray | None, upper: np.ndarray | None, count: int
) -> tuple[np.ndarray, np.ndarray]:
    return (
        np.broadcast_to(0.0 if lower is None else lower, (size, count)),
        np.broadcast_to(MAX_NOISE if upper is None else upper, (size, count)),
    )
