"""Attribute forwarding for wrappers, which Gymnasium's do not have."""

from typing import Any

import gymnasium as gym


class AttributeForwarding:
    """Reads and assigns the data attributes of the wrapped `env`, such as `state` and parameters.

    Without it, an assignment would create an attribute on the wrapper and have no effect. Call
    `_enable_forwarding` at the end of `__init__`: the attributes that exist by then stay local.
    """

    env: gym.Env
    _forwards = False

    def _enable_forwarding(self) -> None:
        self._forwards = True

    def __getattr__(self, name: str) -> Any:
        if self._forwards and not name.startswith("_"):
            value = self.env.get_wrapper_attr(name)
            if not callable(value):  # a method would bypass this wrapper
                return value
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: object) -> None:
        is_local = name[0] == "_" or name in vars(self) or hasattr(type(self), name)
        owner = None if is_local or not self._forwards else self._find_owner(name)
        if owner is None or callable(value):
            super().__setattr__(name, value)
        else:
            setattr(owner, name, value)

    def _find_owner(self, name: str) -> gym.Env | None:
        """Return the layer that takes an assignment to `name`, or None to keep it on `self`."""
        layer = self.env
        while not (name in vars(layer) or hasattr(type(layer), name)):
            if not isinstance(layer, gym.Wrapper):
                # A user's subclass may define attributes of its own. Otherwise the environment
                # decides: it may create `name` at reset, or reject it as a misspelt parameter.
                is_subclass = not type(self).__module__.startswith("abstraction.")
                return None if is_subclass else layer
            layer = layer.env
        return layer
