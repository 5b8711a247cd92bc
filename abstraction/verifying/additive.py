"""The fast path, for next state = mean(state, action) + independent noise on each axis.

No transition is stored. A backup convolves the values with the noise, one axis at a time, on a
lattice of nodes, and then minimises the interpolant over the enclosure of each choice's mean.
A finite mixture has one such term for each component.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from abstraction.enclosure.additive import AdditiveNoise, find_additive_noise
from abstraction.enclosure.dynamics import EnclosedDynamics
from abstraction.enclosure.opcodes import Op
from abstraction.utils.memory import require_bytes
from abstraction.verifying.convolution import EPSILON, AxisConvolution, AxisNoise
from abstraction.verifying.events import ANY_STATUS, encode_outcomes
from abstraction.verifying.interpolation import add_box_minima
from abstraction.verifying.marginals import (
    bound_fixed_marginal,
    bound_noisy_marginal,
    multiply_marginals,
)
from abstraction.verifying.means import NotAdditiveError, enclose_means, split_far_parts
from abstraction.verifying.segments import Segments, build_segments
from abstraction.verifying.system import System, TaskRunner, reduce_paths
from abstraction.verifying.transitions import ChoiceBounds, Continuation, split_cells

CHUNK_CHOICE_COUNT = 2**17
MIN_CHUNK_CELL_COUNT = 2**11
MAX_AXIS_CELL_COUNT = 2**23  # a float32 holds the index of a segment
MIN_NODE_BUDGET = 2**22
NODES_PER_CELL = 3
# Node spacings, in standard deviations. Beyond the maximum, noise boxes give narrower bounds.
MIN_SPACING = 1 / 64
MAX_SPACING = 2.0
MAX_RADIUS = 16.0  # that a convolution accounts for, also in standard deviations
MAX_SEARCHED_AXES = 3
# With spacing**2 = SPACING_FACTOR * deviation * radius, interpolation adds about a twentieth to
# the width that the radius of the means causes.
SPACING_FACTOR = 0.4
MAX_VALUE = 1e150  # beyond this, as for an unbounded reward, a convolution could overflow
WEIGHT_ERROR = 2e-15  # of the weight of a mixture's component

type NoiseModel = tuple[AxisNoise | None, ...]


class _Term(NamedTuple):
    """One component of one action's mixture."""

    action: int
    component_index: int
    noise: NoiseModel
    weight_bounds: tuple[float, float]


class _MeanStatistics(NamedTuple):
    """The extent of some boxes of means. Each field has one entry for each axis."""

    lower: np.ndarray
    upper: np.ndarray
    min_radius: np.ndarray
    max_radius: np.ndarray
    rounding: np.ndarray

    @classmethod
    def merge(cls, parts: Sequence["_MeanStatistics"]) -> "_MeanStatistics":
        fields = np.array(parts)  # (parts, fields, axes)
        minima = fields.min(axis=0)
        maxima = fields.max(axis=0)
        return cls(minima[0], maxima[1], minima[2], maxima[3], maxima[4])


class _ChunkMeans(NamedTuple):
    """The enclosures of the means of all terms on some cells."""

    boxes: np.ndarray  # (terms, 2, cells, axes) float32, rounded outwards, relative to the origin
    exact_bounds: dict[tuple[int, int], np.ndarray]  # (2, cells), by term and axis without noise
    statistics: dict[NoiseModel, list[_MeanStatistics]]


class _NodeLattice:
    """The convolution with one noise model, from segments to nodes."""

    def __init__(self, convolutions: list[AxisConvolution | None], segments: Segments) -> None:
        self.convolutions = convolutions
        self.shape = tuple(
            len(edges) + 1 if convolution is None else convolution.node_count
            for convolution, edges in zip(convolutions, segments.edges, strict=True)
        )
        # Interpolation at integer indices is exact, and numba cannot type an empty tuple.
        self.noisy_axes = tuple(i for i, item in enumerate(convolutions) if item) or (0,)

    def get_frames(self, origin: np.ndarray) -> np.ndarray:
        return np.array(
            [
                (item.first_node - offset, 1 / item.spacing, item.radius) if item else (0, 1, 0)
                for item, offset in zip(self.convolutions, origin, strict=True)
            ],
            np.float64,
        )

    def convolve(self, values: np.ndarray, interpolate: bool, runner: TaskRunner) -> np.ndarray:
        """Each pass consumes the first axis of `values`, and appends the nodes as the last."""
        for convolution, segment_count in zip(self.convolutions, values.shape, strict=True):
            runner.check_deadline()
            values = values.reshape(segment_count, -1)
            if convolution is None:
                values = values.T
            elif interpolate:
                values = convolution.bound_expectation(values)
            else:
                values = convolution.bound_support(values)
        return values.ravel()


class AdditiveTransitions:
    """`Transitions` for additive noise.

    Parameters
    ----------
    system : System
    runner : TaskRunner

    Attributes
    ----------
    segments : Segments

    Raises
    ------
    NotAdditiveError
        If the noise is not additive, if the reward depends on it, or if it is too narrow for
        a lattice of nodes that is not much larger than the grid.
    TooLargeError
        If the means would not fit in memory.
    """

    method = "additive noise"

    def __init__(self, system: System, runner: TaskRunner) -> None:
        grid = system.grid
        self._system = system
        self._runner = runner
        self._models = _find_models(system, runner)
        self._terms = [
            term for action, model in enumerate(self._models) for term in _list_terms(action, model)
        ]
        noise_models = list(dict.fromkeys(term.noise for term in self._terms))
        if not any(map(any, noise_models)) or max(grid.shape) > MAX_AXIS_CELL_COUNT:
            raise NotAdditiveError
        segment_count = math.prod(cell_count + 4 for cell_count in grid.shape)
        node_budget = max(MIN_NODE_BUDGET, NODES_PER_CELL * segment_count)
        require_bytes(
            grid.n_cells
            * (sum(8 if noise else 24 for term in self._terms for noise in term.noise) + 64)
            + 16 * grid.n_cells * system.action_count * (system.reward_name is not None)
            + 32 * segment_count
            + 48 * node_budget,
            f"bounds on the grid {grid}",
            "reduce `Axis.cells`",
        )
        chunk_size = max(CHUNK_CHOICE_COUNT // len(self._terms), MIN_CHUNK_CELL_COUNT)
        self.chunks = split_cells(grid.n_cells, chunk_size)
        self._origin = np.array([(axis.low + axis.high) / 2 for axis in grid.axes])
        chunks = runner.map(self._enclose_means, self.chunks)
        statistics = {
            noise: _MeanStatistics.merge(
                [part for item in chunks for part in item.statistics[noise]]
            )
            for noise in noise_models
        }
        reach = np.array([_get_reach(noise, statistics[noise]) for noise in noise_models])
        reach = np.stack([reach[:, 0].min(axis=0), reach[:, 1].max(axis=0)], axis=1)
        self.segments = build_segments(system, self._classify, reach, runner)
        self.events = self.segments.events
        self._lattices = {
            noise: self._build_lattice(noise, statistics[noise], node_budget // len(noise_models))
            for noise in noise_models
        }
        self._means = runner.map(self._index_segments, chunks)
        if system.reward_name is not None:
            self._rewards = runner.map(self._enclose_rewards, self.chunks)

    def _classify(self, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        paths = self._models[0].enclose_outcome(lower, upper)
        codes = encode_outcomes(paths.outcome)[None]
        (codes,) = reduce_paths(np.bitwise_or, 0, paths.box_index, codes, lower.shape[1])
        codes[codes == 0] = ANY_STATUS
        return codes | self._system.encode_atoms(lower, upper)

    def _enclose_means(self, cells: slice) -> _ChunkMeans:
        boxes = split_far_parts(self._system, cells)
        means = np.empty((len(self._terms), 2, boxes.cell_count, len(boxes.lower)), np.float32)
        chunk = _ChunkMeans(means, {}, defaultdict(list))
        origin = self._origin[:, None]
        for index, term in enumerate(self._terms):
            component = self._models[term.action].components[term.component_index]
            lower, upper, rounding = enclose_means(self._system, term.action, component, boxes)
            for axis, noise in enumerate(term.noise):
                if noise is None:
                    chunk.exact_bounds[index, axis] = np.array([lower[axis], upper[axis]])
            with np.errstate(over="ignore", invalid="ignore"):
                lower = np.nextafter((lower - origin).astype(np.float32), -np.inf)
                upper = np.nextafter((upper - origin).astype(np.float32), np.inf)
                radius = (upper.astype(np.float64) - lower) / 2
            means[index, 0] = lower.T
            means[index, 1] = upper.T
            statistics = _MeanStatistics(
                lower.min(axis=1) + self._origin,
                upper.max(axis=1) + self._origin,
                radius.min(axis=1),
                radius.max(axis=1),
                rounding + 8 * EPSILON * np.abs(self._origin),
            )
            chunk.statistics[term.noise].append(statistics)
        return chunk

    def _index_segments(self, chunk: _ChunkMeans) -> np.ndarray:
        """Return the boxes, with the indices of segments on the axes without noise."""
        for (index, axis), bounds in chunk.exact_bounds.items():
            chunk.boxes[index, :, :, axis] = np.searchsorted(
                self.segments.edges[axis], bounds, "right"
            )
        return chunk.boxes

    def _build_lattice(
        self, noise_model: NoiseModel, statistics: _MeanStatistics, node_budget: int
    ) -> _NodeLattice:
        edges = self.segments.edges
        noisy = {axis: noise for axis, noise in enumerate(noise_model) if noise}
        radii = {}
        ranges = {}
        spacings = {}
        for axis, noise in noisy.items():
            min_radius = statistics.min_radius[axis]
            max_radius = statistics.max_radius[axis]
            typical_radius = min(max_radius, 2 * min_radius)
            # A radius that the boxes share is handled once, by the convolution. With many axes
            # that is preferred even if they differ, since a box has too many vertices.
            is_shared = max_radius <= 1.1 * min_radius or len(noisy) > MAX_SEARCHED_AXES
            radii[axis] = (
                min(typical_radius * (1 + 1e-9), MAX_RADIUS * noise.deviation) if is_shared else 0.0
            )
            # The convolution is constant beyond the noise's reach from the outermost edges.
            margin = 1.01 * (noise.support + statistics.rounding[axis])
            ranges[axis] = np.clip(
                [statistics.lower[axis] + radii[axis], statistics.upper[axis] - radii[axis]],
                edges[axis][0] - margin,
                edges[axis][-1] + margin,
            )
            spacing = math.sqrt(SPACING_FACTOR * typical_radius / noise.deviation)
            spacings[axis] = min(max(spacing, MIN_SPACING), 0.5) * noise.deviation

        def count_nodes(axis: int) -> int:
            if axis not in noisy:
                return len(edges[axis]) + 1
            return max(math.ceil(np.ptp(ranges[axis]) / spacings[axis]), 1) + 1

        while math.prod(map(count_nodes, range(len(edges)))) > node_budget:
            coarsenable = [
                axis for axis in noisy if spacings[axis] < MAX_SPACING * noisy[axis].deviation
            ]
            if not coarsenable:
                raise NotAdditiveError
            for axis in coarsenable:
                spacings[axis] *= 1.02

        convolutions: list[AxisConvolution | None] = [None] * len(edges)
        for axis, noise in noisy.items():
            node_count = count_nodes(axis)
            spacing = max(np.ptp(ranges[axis]) / (node_count - 1), spacings[axis] / 2)
            convolutions[axis] = AxisConvolution(
                noise,
                edges[axis],
                ranges[axis].min(),
                spacing,
                node_count,
                radii[axis],
                statistics.rounding[axis],
            )
        return _NodeLattice(convolutions, self.segments)

    def _enclose_rewards(self, cells: slice) -> np.ndarray:
        _, lower, upper = self._system.get_boxes(cells)
        actions = range(self._system.action_count)
        return np.stack([_bound_rewards(self._system, lower, upper, a) for a in actions])

    def get_rewards(self, chunk_index: int) -> np.ndarray:
        """See `Transitions.get_rewards`."""
        return self._rewards[chunk_index]

    def bound_expectations(self, continuation: Continuation) -> ChoiceBounds:
        """See `Transitions.bound_expectations`."""
        return self._convolve(continuation, interpolate=True)

    def bound_supports(self, continuation: Continuation) -> ChoiceBounds:
        """See `Transitions.bound_supports`."""
        return self._convolve(continuation, interpolate=False)

    def bound_probabilities(self, chunk_index: int) -> sparse.csr_array:
        """Bound the probability of each box of segments, for a chunk's choices ordered by action.

        The result has the lower bounds as real parts, and the upper bounds as imaginary parts.
        """
        by_action = defaultdict(list)
        for term, means in zip(self._terms, self._means[chunk_index], strict=True):
            marginals = []
            for axis, item in enumerate(self._lattices[term.noise].convolutions):
                if item is None:
                    marginals.append(bound_fixed_marginal(*means[:, :, axis].astype(np.int64)))
                else:
                    lower, upper = means[:, :, axis].astype(np.float64) + self._origin[axis]
                    marginals.append(
                        bound_noisy_marginal(item.noise, item.edges, lower, upper, item.rounding)
                    )
            shape = self.segments.cells.shape
            by_action[term.action].append(multiply_marginals(marginals, shape, term.weight_bounds))
        return sparse.vstack([sum(items) for items in by_action.values()], format="csr")

    def _convolve(self, continuation: Continuation, interpolate: bool) -> ChoiceBounds:
        channel_count = len(continuation.constants)
        tables = {
            noise: np.empty((channel_count, math.prod(lattice.shape)))
            for noise, lattice in self._lattices.items()
        }

        def convolve_channel(channel: int) -> None:
            values = self.segments.get_values(continuation, channel)
            if not max(-values.min(), values.max()) < MAX_VALUE:
                raise NotAdditiveError
            for noise, lattice in self._lattices.items():
                tables[noise][channel] = lattice.convolve(values, interpolate, self._runner)

        self._runner.map(convolve_channel, range(channel_count))
        return partial(self._look_up, tables, channel_count, interpolate)

    def _look_up(
        self,
        tables: dict[NoiseModel, np.ndarray],
        channel_count: int,
        interpolate: bool,
        chunk_index: int,
    ) -> np.ndarray:
        means = self._means[chunk_index]
        shape = (self._system.action_count, channel_count, means.shape[2])
        bounds = np.full(shape, 0.0 if interpolate else np.inf)
        frames = {noise: item.get_frames(self._origin) for noise, item in self._lattices.items()}
        for term, (lower, upper) in zip(self._terms, means, strict=True):
            lattice = self._lattices[term.noise]
            add_box_minima(
                tables[term.noise],
                lattice.shape,
                lattice.noisy_axes,
                frames[term.noise],
                lower,
                upper,
                term.weight_bounds,
                interpolate,
                bounds[term.action],
            )
        return bounds


def _find_models(system: System, runner: TaskRunner) -> list[AdditiveNoise]:
    """The additive model of each action."""
    if system.dtype.kind != "f" or any(
        item.axis.periodic or item.axis.step or (item.lower > item.upper).any()
        for item in system.geometry.axes
    ):
        raise NotAdditiveError
    models: list[AdditiveNoise] = []
    for action in range(system.action_count):
        runner.check_deadline()
        if action not in system.additive_models:
            system.additive_models[action] = find_additive_noise(system.dynamics, action)
        model = system.additive_models[action]
        if model is None or (models and model.outcome_key != models[0].outcome_key):
            raise NotAdditiveError
        models.append(model)
    if _isolates_noise_value(system.dynamics):
        raise NotAdditiveError
    if system.reward_name is not None and _depends_on_noise(system):
        raise NotAdditiveError
    return models


def _isolates_noise_value(dynamics: EnclosedDynamics) -> bool:
    """Whether comparisons single out one value of a noise number, as ``noise[0] <= 0`` does.

    That value has the probability 2**-53, but a mixture has components only for ranges.
    """
    graph = dynamics.workspace.graph
    sides = defaultdict(set)  # by input and threshold: whether equality counts as below it
    with dynamics.workspace.lock:
        indices = range(dynamics.functions.noise_size)
        noise_inputs = {graph.add_input(dynamics.axis_count + index) for index in indices}
        for op, left, right, _ in graph.nodes:
            if op in (Op.LESS, Op.LESS_EQUAL):
                for node, other in ((left, right), (right, left)):
                    if node in noise_inputs and graph.constants[other] is not None:
                        is_below = (op == Op.LESS_EQUAL) == (node == left)
                        sides[node, graph.constants[other]].add(is_below)
    return any(
        len(found | ({False} if threshold == 0 else set())) > 1
        for (_, threshold), found in sides.items()
    )


def _list_terms(action: int, model: AdditiveNoise) -> list[_Term]:
    terms = []
    count = len(model.components)
    for index, component in enumerate(model.components):
        noise = tuple(
            AxisNoise(distribution, float(scale)) if distribution and scale else None
            for distribution, scale in zip(component.distributions, component.scales, strict=True)
        )
        # The error also covers the rounding of the weighted sum.
        error = (WEIGHT_ERROR + 2 * count * EPSILON * component.weight) * (count > 1)
        weight_bounds = (max(component.weight - error, 0.0), component.weight + error)
        terms.append(_Term(action, index, noise, weight_bounds))
    return terms


def _get_reach(noise_model: NoiseModel, statistics: _MeanStatistics) -> np.ndarray:
    """The least and the greatest next state, as (2, axes)."""
    support = np.array([noise.support if noise else 0.0 for noise in noise_model])
    margin = 1.01 * (support + statistics.rounding)
    return np.nextafter(
        [statistics.lower - margin, statistics.upper + margin], [[-np.inf], [np.inf]]
    )


def _bound_rewards(
    system: System,
    lower: np.ndarray,
    upper: np.ndarray,
    action: int,
    noise: np.ndarray | None = None,
) -> np.ndarray:
    """Lower bounds on the reward and its negation, for the given noise or for any."""
    paths = system.dynamics.enclose_step(lower, upper, action, noise, noise, rewards=True)
    rewards = system.get_signed_rewards(paths)
    rewards = reduce_paths(np.minimum, np.inf, paths.box_index, rewards, lower.shape[1])
    return np.where(rewards < np.inf, rewards, -np.inf)


def _depends_on_noise(system: System) -> bool:
    """Whether the noise changes the reward in one of the probe states."""
    points, actions = system.probes
    median = np.full((system.functions.noise_size, 1), 0.5)
    return not all(
        np.allclose(
            _bound_rewards(system, points, points, action),
            _bound_rewards(system, points, points, action, median),
            rtol=1e-6,
            atol=0,
        )
        for action in set(actions.tolist())
    )
