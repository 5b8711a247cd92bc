"""What classifies an environment's observations and terminal steps as unsafe."""

from dataclasses import dataclass, fields
from typing import Final, Literal

FUNCTION: Final = "function"
NO_SAFETY_SPEC_WARNING = (
    "The environment defines no safety predicate, so all terminal states are labelled `done`. "
    "Define is_safe, or pass Adapter(env, unsafe=..., goal=...) or --endings."
)

type AdapterArgument = bool | Literal["function"] | None


@dataclass(frozen=True)
class SafetySource:
    """The environment itself, the arguments of an `Adapter`, or nothing."""

    defined: bool = True
    unsafe: AdapterArgument = None
    goal: AdapterArgument = None
    is_safe: AdapterArgument = None

    def get_adapter_arguments(self) -> dict[str, AdapterArgument]:
        """Return the arguments that were passed to the `Adapter`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: value for name, value in values.items() if value is not None}

    def get_fixed_ending(self) -> str | None:
        """Return "unsafe" or "goal" if an `Adapter` only assigns that to all terminal steps."""
        arguments = self.get_adapter_arguments()
        return next((name for name in ("unsafe", "goal") if arguments == {name: True}), None)

    def __str__(self) -> str:
        if arguments := self.get_adapter_arguments():
            texts = (f"{k}={'...' if v == FUNCTION else v}" for k, v in arguments.items())
            return f"Adapter({', '.join(texts)})"
        return "the environment's own" if self.defined else "none"


SAFETY_FROM_ENVIRONMENT = SafetySource()
NO_SAFETY_SOURCE = SafetySource(defined=False)
