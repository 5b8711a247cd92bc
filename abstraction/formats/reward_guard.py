"""Keeps `stormvogel.model_checking` from silently giving a wrong expected reward.

This is the only module that reads stormvogel's stack frame.
"""

import inspect
import re
import warnings

import stormvogel

from abstraction.formats.storm import silence_storm

PROPERTY_PARAMETER = "prop"  # of `stormvogel.model_checking`


class GuardedRewards(stormvogel.RewardModel):
    """stormvogel's state rewards, which inspect the property when they are passed to Storm.

    `has_negative_cycle` says that some reward is negative and the model has a cycle. Storm then
    stops early on R [F ...] and R [C], at a wrong value.
    """

    def __init__(
        self,
        name: str,
        model: stormvogel.Model,
        rewards: dict[stormvogel.State, float],
        has_negative_cycle: bool,
    ) -> None:
        super().__init__(name, model, rewards)
        self.has_negative_cycle = has_negative_cycle

    def get_reward_vector(self) -> list[float]:
        """Return the rewards, unless the property that is being checked would be wrong."""
        vector = super().get_reward_vector()
        pattern = (
            rf'R(?:\{{"{re.escape(self.name)}"\}})?(?:min|max)?[=<>][^\[]*\[(F [^\]]*|C(?=\]))'
        )
        for path in re.findall(pattern, get_checked_property()):
            if self.has_negative_cycle and min(vector) < 0:
                raise ValueError(
                    f"Storm gets R [{path}] wrong on a model with negative rewards and a cycle: "
                    "use mdp.check, or ask about costs on mdp.to_stormvogel(reward='cost')"
                )
            if path != "C" and '"end"' not in path:
                warnings.warn(
                    "this model assigns a step's reward to the successor state, so "
                    f'R [{path}] leaves out the last step: for a terminal state ask for F "end", '
                    "and otherwise use mdp.check",
                    stacklevel=2,
                )
        return vector


def get_checked_property() -> str:
    """Return, in Storm's spelling, the property of the enclosing `model_checking` call, or ""."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not stormvogel.model_checking.__code__:
        frame = frame.f_back
    if frame is None:
        return ""
    with silence_storm() as stormpy:
        return str(
            stormpy.parse_properties(frame.f_locals[PROPERTY_PARAMETER])[0].get_raw_formula()
        )
