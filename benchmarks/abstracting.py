"""`abstract`, from the call to the finished MDP, beside a bare loop over `step_from`."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import gymnasium as gym

from abstraction import abstract
from benchmarks.harness import Row, measure_min_times
from benchmarks.stepping import IDS, measure_loop_rates


def generate_rows() -> Iterator[Row]:
    rates = []
    reference_rates = []
    for name in IDS:
        build = partial(abstract, gym.make(name), progress=False)
        rates.append(build().n_samples / measure_min_times(build, rounds=3)[0])
        # The reference gets the form of the state on which it is faster.
        reference_rates.append(
            max(measure_loop_rates(name, "step_from", "step_from_tuple", reference=True))
        )
        yield Row.from_rates(f"{name}: `abstract`", rates[-1], reference_rates[-1], 50)
    yield Row.from_rates(
        "geometric mean", geometric_mean(rates), geometric_mean(reference_rates), 100
    )
