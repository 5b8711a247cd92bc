"""Saved policies."""

from os import PathLike

import numpy as np

from abstraction.formats.npz.archive import Archive, Header, write_archive
from abstraction.formats.npz.guarantee import decode_guarantee, encode_guarantee
from abstraction.formats.npz.states import decode_states, encode_states
from abstraction.logic.automaton import Automaton
from abstraction.logic.property import parse_property
from abstraction.model.policy import TabularPolicy
from abstraction.model.prediction import Prediction
from abstraction.model.schedule import ActionSchedule
from abstraction.partition.coordinates import Coordinates
from abstraction.utils.validation import validate_int

AUTOMATON_PREFIX = "automaton_"


def save_policy(policy: TabularPolicy, path: str | PathLike[str]) -> None:
    """Write `policy` with its prediction, and without its MDP."""
    header, arrays = encode_states(policy.states)
    header |= {
        "horizon": policy.horizon,
        "discount": policy.discount,
        "notes": policy.notes,
        "predictions": [_encode_prediction(policy.prediction)] if policy.prediction else [],
        "property": policy.property,
        "has_memory": policy.has_memory,
        "is_tabulated": policy.is_tabulated,
        "guarantee": policy.guarantee and encode_guarantee(policy.guarantee),
    }
    if policy.automaton is not None:
        arrays |= {
            AUTOMATON_PREFIX + key: array for key, array in policy.automaton.to_arrays().items()
        }
    arrays["actions"] = policy.actions
    if policy.switches is not None:
        arrays["switch_offsets"] = policy.switches.offsets
        arrays["switch_steps"] = policy.switches.steps
        arrays["switch_actions"] = policy.switches.actions
    write_archive(path, "policy", header, arrays)


def read_policy(archive: Archive, coordinates: Coordinates | None) -> TabularPolicy:
    """Read and validate a policy. `coordinates` are the user's own, which a file does not hold."""
    header = archive.header
    states = decode_states(archive, coordinates)
    action_count = len(states.source.actions)
    shape: tuple[int, ...] = (len(states),)
    horizon = header["horizon"]
    step_limit = None if horizon is None else validate_int("horizon", horizon, minimum=1)
    automaton = None
    if (text := header.get("property")) is not None:
        parse_property(text, states.source.variables)
        keys = (key for key in archive.arrays if key.startswith(AUTOMATON_PREFIX))
        if arrays := {key.removeprefix(AUTOMATON_PREFIX): archive.arrays[key] for key in keys}:
            automaton = Automaton.from_arrays(arrays)
    if header.get("has_memory"):
        if automaton is None or not set(automaton.atoms) <= {*states.get_label_masks(), "end"}:
            raise ValueError("the policy has memory, but no automaton over its labels")
        shape = (automaton.n_states, len(states))
        step_limit = automaton.horizon if "switch_offsets" in archive.arrays else None
    switches = None
    if step_limit is not None:
        offsets = archive.read_offsets("switch_offsets", int(np.prod(shape)))
        size = (int(offsets[-1]),)
        switches = ActionSchedule(
            offsets,
            archive.read_array("switch_steps", np.int32, size, step_limit),
            archive.read_array("switch_actions", np.int32, size, action_count),
        )
    return TabularPolicy(
        states=states,
        actions=archive.read_array("actions", np.int32, shape, action_count),
        horizon=horizon,
        switches=switches,
        discount=header["discount"],
        notes=tuple(header["notes"]),
        predictions={each["steps"]: _decode_prediction(each) for each in header["predictions"]},
        property=text,
        automaton=automaton,
        guarantee=decode_guarantee(header["guarantee"]) if header.get("guarantee") else None,
        is_tabulated=bool(header.get("is_tabulated", False)),
    )


def _encode_prediction(prediction: Prediction) -> Header:
    return {
        "steps": prediction.steps,
        "mean_return": prediction.mean_return,
        "mean_length": prediction.mean_length,
        "unsafe_rate": prediction.unsafe_rate,
        "goal_rate": prediction.goal_rate,
        "outside_rate": prediction.outside_rate,
        "property_value": prediction.property_value,
    }


def _decode_prediction(encoded: Header) -> Prediction:
    return Prediction(
        steps=encoded["steps"],
        mean_return=encoded["mean_return"],
        mean_length=encoded["mean_length"],
        unsafe_rate=encoded["unsafe_rate"],
        goal_rate=encoded["goal_rate"],
        outside_rate=encoded["outside_rate"],
        property_value=encoded.get("property_value"),
    )
