"""Adds labels to an MDP, by building it again where they can divide its states."""

from dataclasses import replace

import gymnasium as gym
import numpy as np

from abstraction.adapters.compatibility import find_env_differences
from abstraction.adapters.dynamics_env import EnvLike
from abstraction.building.build import build_from_settings, warn_about_empty_labels
from abstraction.building.planning import plan_build
from abstraction.model.labels import (
    Label,
    LabelDefinitions,
    LabelEvaluator,
    make_undefined_label_error,
    parse_labels,
)
from abstraction.model.mdp import SparseMDP
from abstraction.model.states import SINKS
from abstraction.simulation.compatibility import format_differences
from abstraction.simulation.simulator import Simulator

CAUSE = "a label can hold on part of a cell and on the last observation of an episode"


def relabel(mdp: SparseMDP, labels: LabelDefinitions, env: EnvLike | None = None) -> SparseMDP:
    """Implement `MDP.with_labels`."""
    states = mdp.states
    new_labels = {
        name: label
        for name, label in parse_labels(labels, mdp.source).items()
        if name not in states.labels or not _is_same_definition(label, states.labels[name])
    }
    if not new_labels:
        return mdp
    if _are_states_points(mdp):
        result = _label_points(mdp, new_labels)
    elif mdp.settings is None:
        raise ValueError(
            f"{CAUSE}, so this derived model cannot be labelled: call with_labels on the MDP "
            "that it was derived from, before `induced`"
        )
    else:
        all_labels = states.labels | new_labels
        for name, label in all_labels.items():
            if not (label.is_defined or label.is_determined):
                raise make_undefined_label_error(name)
        simulator = mdp.settings.simulator if env is None else None
        settings = replace(mdp.settings, simulator=simulator or _restore_simulator(mdp, env))
        evaluator = LabelEvaluator(all_labels, mdp.source, states.look_up_label)
        result = build_from_settings(settings, mdp.grid, evaluator)
    warn_about_empty_labels(result, labels)
    return result


def _is_same_definition(first: Label, second: Label) -> bool:
    return first.predicate == second.predicate and first.function is second.function


def _are_states_points(mdp: SparseMDP) -> bool:
    """Return whether every observation that a step can reach is a state of its own."""
    is_table = mdp.n_samples == 0  # it was not simulated, so its sinks have no observations
    return mdp.grid.exact and (is_table or not any(map(mdp.has_transition_to, SINKS)))


def _label_points(mdp: SparseMDP, new_labels: dict[str, Label]) -> SparseMDP:
    states = mdp.states
    indices = np.flatnonzero(~states.is_sink)
    values = np.zeros((mdp.n_states, len(new_labels)), bool)
    values[indices] = LabelEvaluator(new_labels, mdp.source)(states.observations(indices).T)
    masks = mdp.labels | dict(zip(new_labels, values.T.copy(), strict=True))
    labels = states.labels | new_labels
    label_values = np.transpose([masks[name] for name in labels])
    return replace(
        mdp, states=replace(states, labels=labels, label_values=label_values), labels=masks
    )


def _restore_simulator(mdp: SparseMDP, env: EnvLike | None) -> Simulator:
    """Return the simulator of `env`, or of the registered environment that `mdp` was built from."""
    source = mdp.source
    advice = (
        f"{CAUSE}, so with_labels builds the MDP again. Pass the environment that was abstracted, "
        "as in mdp.with_labels(labels, env), or call abstract(env, labels=...)"
    )
    if env is None:
        # `gym.make` would import any module that an unregistered id names.
        if source.id not in gym.registry:
            raise ValueError(f"{source.name} cannot be created from the saved MDP: {advice}")
        env = gym.make(source.id, max_episode_steps=source.time_limit, **source.kwargs)
    if differences := find_env_differences(source, env):
        raise ValueError(f"the MDP was built for {format_differences(differences)}: {advice}")
    assert mdp.settings is not None
    return plan_build(env, mdp.grid, method=mdp.settings.method, progress=False).simulator
