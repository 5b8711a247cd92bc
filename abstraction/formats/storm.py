"""An MDP as a stormpy model, and Storm's schedulers as policies.

stormpy is optional and has no type information, so its objects are `Any`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from abstraction.formats.explicit import (
    ExplicitModel,
    ExportableMDP,
    build_explicit_model,
    reference_last_state,
)
from abstraction.formats.umb import write_model
from abstraction.model.interval_mdp import IntervalMDP
from abstraction.model.mdp import SparseMDP
from abstraction.model.policy import TabularPolicy
from abstraction.model.rewards import REWARD_NAMES, get_reward_bounds, split_costs_and_gains
from abstraction.utils import memory
from abstraction.utils.files import open_temporary_directory

# Storm's own memory, while it loads a model.
BYTES_PER_TRANSITION = 40
BYTES_PER_CHOICE = 100


def import_stormpy() -> ModuleType:
    """Return stormpy, or raise an `ImportError` that says how to install it."""
    try:
        import stormpy
    except ImportError as error:
        raise ImportError(
            f"this needs Storm ({error}): on Linux or macOS, install this package with its "
            "`storm` extra, as in `pip install '.[storm]'`, or else export a file for another tool"
        ) from None
    return stormpy


@contextmanager
def silence_storm() -> Iterator[ModuleType]:
    """Yield stormpy with its log off. Storm would print each error as well as raise it."""
    stormpy = import_stormpy()
    level = stormpy.developer.get_log_level()
    stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
    try:
        yield stormpy
    finally:
        stormpy.developer.set_log_level(level)


def to_stormpy(mdp: ExportableMDP) -> Any:
    """Return a sparse stormpy model with the rewards of `REWARD_NAMES`, or with their bounds."""
    import_stormpy()
    if isinstance(mdp, IntervalMDP):
        rewards = get_reward_bounds(mdp, REWARD_NAMES)
    else:
        rewards = {"reward": mdp.choice_rewards.ravel()} | split_costs_and_gains(mdp)
    return build_storm_model(build_explicit_model(mdp, rewards))


def build_storm_model(model: ExplicitModel, *, names: bool = True) -> Any:
    """Load `model` into Storm, with the `names` of its actions and variables if required.

    It goes through a UMB file, since stormpy's builders take one Python number at a time.
    """
    stormpy = import_stormpy()
    size = int(model.matrix.nnz)
    required = size * BYTES_PER_TRANSITION + model.n_choices * BYTES_PER_CHOICE
    memory.require_bytes(required, f"Storm's model of {size:,} transitions", "use fewer cells")
    options = stormpy.io.UmbImportOptions()
    options.build_choice_labeling = options.build_state_valuations = names
    with open_temporary_directory() as directory:
        path = directory / "model.umb"
        with path.open("wb") as file:
            write_model(file, reference_last_state(model), {})
        return stormpy.build_model_from_umb(path, options=options)


def convert_storm_scheduler(mdp: SparseMDP, scheduler: Any) -> TabularPolicy:
    """Convert a scheduler for `mdp.to_stormpy()` or an exported file, or a result that has one."""
    if hasattr(scheduler, "has_scheduler") and scheduler.has_scheduler():
        scheduler = scheduler.get_scheduler()
    if not getattr(scheduler, "memoryless", False) or not scheduler.deterministic:
        raise ValueError(
            f"Storm's {type(scheduler).__name__} is no deterministic scheduler without memory: "
            "check an unbounded property with extract_scheduler=True"
        )
    # Only its text gives a scheduler's size, and asking for a state past that would crash.
    rows = [line.split() for line in scheduler.to_str().splitlines()]
    choices = [int(row[1]) if row[1].isdigit() else -1 for row in rows if row and row[0].isdigit()]
    has_init_state = np.count_nonzero(mdp.start) > 1
    local_choices = np.array(choices[: mdp.n_states])
    has_size = mdp.n_states <= len(choices) <= mdp.n_states + has_init_state
    if not has_size or (local_choices >= mdp.available.sum(axis=1)).any():
        raise ValueError(
            f"the scheduler, which has {len(choices):,} states, is not for this MDP of "
            f"{mdp.n_states:,}: take it from the MDP's own `to_stormpy` or exported file"
        )
    actions = (mdp.available.cumsum(axis=1) > local_choices[:, None]).argmax(axis=1)
    # Storm leaves a choice undefined where it makes no difference.
    return TabularPolicy.from_actions(
        mdp, np.where(local_choices < 0, mdp.admissible_mask.argmax(axis=1), actions)
    )
