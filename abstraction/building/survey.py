"""The coordinates that suit an environment, and the values that random rollouts take in them."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from abstraction.building.random_runs import RandomRollouts
from abstraction.partition.coordinates import Angles
from abstraction.simulation.simulator import Simulator
from abstraction.simulation.spaces import get_categorical_mask, get_integer_mask, get_space_bounds
from abstraction.utils.names import make_unique_name

UNIT_CIRCLE_TOLERANCE = 1e-5
MIN_CONTINUOUS_VALUES = 32  # a variable with more distinct values counts as continuous


class Coordinate(NamedTuple):
    """A variable of the observation, or the angle of a pair of them."""

    name: str
    low: float  # the bounds of the observation space
    high: float
    values: np.ndarray  # (n,), from the rollouts
    has_integer_dtype: bool = False
    is_categorical: bool = False
    is_periodic: bool = False

    @property
    def is_integer(self) -> bool:
        """Whether it only takes integers, by its dtype or by the rollouts."""
        return self.has_integer_dtype or bool(np.ptp(self.values) and not (self.values % 1).any())

    @property
    def is_continuous(self) -> bool:
        """Whether it takes too many values for a cell each on a grid of several axes."""
        return not self.is_categorical and len(np.unique(self.values)) > MIN_CONTINUOUS_VALUES


class Survey(NamedTuple):
    """What a grid is derived from."""

    coordinates: list[Coordinate]
    angles: Angles | None
    rollouts: RandomRollouts

    @property
    def points(self) -> np.ndarray:
        """The observations of the rollouts in the coordinates, as (axes, n)."""
        return np.array([coordinate.values for coordinate in self.coordinates])

    def to_points(self, observations: np.ndarray) -> np.ndarray:
        """Convert (variables, n) observations to (axes, n) points."""
        return observations if self.angles is None else self.angles.forward(observations)

    def to_observations(self, points: np.ndarray) -> np.ndarray:
        """Convert (axes, n) points to (variables, n) observations."""
        return points if self.angles is None else self.angles.inverse(points)


def create_survey(simulator: Simulator, rollouts: RandomRollouts) -> Survey:
    """Return the coordinates of `rollouts`, with an angle for each pair on the unit circle."""
    space = simulator.space
    variables = simulator.source.variables
    coordinates = list(
        map(
            Coordinate,
            variables,
            *get_space_bounds(space),
            rollouts.observations,
            get_integer_mask(space),
            get_categorical_mask(space),
        )
    )
    pairs = () if simulator.compiled else _find_unit_circle_pairs(coordinates)
    if not pairs:
        return Survey(coordinates, None, rollouts)
    for cosine, sine in pairs:
        values = np.arctan2(coordinates[sine].values, coordinates[cosine].values)
        name = variables[cosine].removeprefix("cos_")
        name = f"angle_{name}" if name in variables else name
        name = make_unique_name(name, [coordinate.name for coordinate in coordinates])
        # An angle that termination confines to an arc is an ordinary coordinate.
        is_confined = rollouts.termination_rate > 0.5 and np.ptp(values) < math.pi
        coordinates[cosine] = Coordinate(
            name, -math.pi, math.pi, values, is_periodic=not is_confined
        )
    angles = Angles(pairs, len(variables))
    kept = angles.get_axis_variables(len(variables))
    return Survey([coordinates[index] for index in kept], angles, rollouts)


def _find_unit_circle_pairs(coordinates: list[Coordinate]) -> tuple[tuple[int, int], ...]:
    """Return disjoint (cosine, sine) pairs of indices, whose squares always sum to 1."""
    candidates = [index for index, each in enumerate(coordinates) if each.is_continuous]
    pairs: list[tuple[int, int]] = []
    for pair in itertools.combinations(candidates, 2):
        first, second = (coordinates[index].values for index in pair)
        is_unused = not set(pair).intersection(itertools.chain(*pairs))
        if is_unused and abs(np.hypot(first, second) - 1).max() < UNIT_CIRCLE_TOLERANCE:
            # The cosine is near 1 where the angle is near 0.
            is_sine_first = coordinates[pair[0]].name.startswith("sin") or second.min() > 0
            pairs.append((pair[1], pair[0]) if is_sine_first else pair)
    return tuple(pairs)
