"""An environment's parameters: a named tuple, validated against its annotations."""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from abstraction.utils.validation import validate_bool, validate_float, validate_int
from uppaal_gym.kernel.definition import KernelError, ParameterTuple

_SCALAR_VALIDATORS = {float: validate_float, int: validate_int, bool: validate_bool}
_get_annotations = cache(get_type_hints)


class NoParameters(NamedTuple):
    pass


@dataclass(frozen=True)
class _ParameterAttribute:
    """Reads one parameter as an attribute of an environment."""

    name: str

    def __get__(self, env: "Parameterised | None", owner: type) -> Any:
        return self if env is None else getattr(env.parameters, self.name)


class Parameterised:
    """Makes each field of `Parameters` an attribute. An assignment takes effect or raises."""

    Parameters: ClassVar[Any] = NoParameters
    read_only: ClassVar[tuple[str, ...]] = ()  # attributes that only the constructor can set
    _assigned_names: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        owner = cls.__name__
        if not hasattr(cls.Parameters, "_fields"):
            raise KernelError(
                f"{owner}.Parameters must be a typing.NamedTuple, not {cls.Parameters!r}"
            )
        if cls.Parameters._field_defaults.get("unlucky"):
            raise KernelError(f"{owner}'s parameter unlucky must be False by default")
        for name in cls.Parameters._fields:
            attribute = _ParameterAttribute(name)
            if not isinstance(getattr(cls, name, attribute), _ParameterAttribute):
                raise KernelError(f"{name!r} is both a parameter and an attribute of {owner}")
            setattr(cls, name, attribute)

    def check(self, p: ParameterTuple) -> None:
        """Validate the parameters. A subclass overrides this.

        Parameters
        ----------
        p : Parameters
            The new values, which already have their annotated types.

        Raises
        ------
        ValueError
            If the values are invalid.
        """

    @property
    def parameters(self) -> ParameterTuple:
        """The current parameters. An assignment to one of them replaces the tuple."""
        return self._parameters

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that determine the dynamics, which compatibility checks compare."""
        return self.parameters._asdict()

    def find_changed_parameters(self) -> dict[str, Any]:
        """Return the parameters that were assigned after construction."""
        return {name: getattr(self, name) for name in self._assigned_names}

    def __setattr__(self, name: str, value: Any) -> None:
        is_initialized = hasattr(self, "_parameters")
        if is_initialized and name in self.read_only:
            raise AttributeError(f"{name} cannot change: pass it to a new environment")
        if name in self.Parameters._fields:
            if not is_initialized:
                raise KernelError(f"pass {name} to super().__init__(), or assign to it after that")
            self._set_parameters(self.parameters._asdict() | {name: value})
            self._assigned_names = tuple(dict.fromkeys((*self._assigned_names, name)))
            return
        # Data under an unknown name is a misspelt parameter, except on a user's own subclass.
        is_checked = is_initialized and name[0] != "_" and is_builtin_class(type(self))
        if is_checked and (np.isscalar(value) or isinstance(value, list | tuple | np.ndarray)):
            if not hasattr(type(self), name):
                names = ", ".join(self._get_assignable_names())
                raise AttributeError(f"{type(self).__name__} has no {name!r}; you can set {names}")
            if name.isupper():
                raise AttributeError(f"{name} is a constant of {type(self).__name__}")
        super().__setattr__(name, value)

    def _get_assignable_names(self) -> list[str]:
        return [name for name in self.Parameters._fields if name not in self.read_only]

    def _set_parameters(self, values: dict[str, Any]) -> None:
        parameters = _create_parameters(self.Parameters, values, type(self).__name__)
        self.check(parameters)
        previous = getattr(self, "_parameters", None)
        try:
            self._apply_parameters(parameters)
        except Exception:
            if previous is not None:  # a failed assignment has no effect
                self._apply_parameters(previous)
            raise

    def _apply_parameters(self, parameters: ParameterTuple) -> None:
        """Store `parameters`. A subclass extends this to update what depends on them."""
        self._parameters = parameters


def is_builtin_class(cls: type) -> bool:
    return cls.__module__.startswith("uppaal_gym.")


def require_positive(p: ParameterTuple, *names: str, allow_zero: bool = False) -> None:
    """Raise `ValueError` unless each of the parameters `names` is positive."""
    for name in names:
        value = getattr(p, name)
        if value < 0 or (value == 0 and not allow_zero):
            relation = "at least" if allow_zero else "above"
            raise ValueError(f"{name} must be {relation} 0, not {value:g}")


def require_ranges(p: ParameterTuple, *names: str) -> None:
    """Raise `ValueError` unless each `<name>_min` is below its `<name>_max`."""
    for name in names:
        low = getattr(p, f"{name}_min")
        high = getattr(p, f"{name}_max")
        if low >= high:
            raise ValueError(f"{name}_min ({low:g}) must be below {name}_max ({high:g})")


def _create_parameters(cls: Any, values: dict[str, Any], owner: str) -> ParameterTuple:
    """Return the named tuple `cls` with `values` over its defaults, in their annotated types."""
    for name in values:
        if name not in cls._fields:
            names = ", ".join(cls._fields) or "none"
            raise TypeError(f"{owner} has no parameter {name!r} (its parameters are: {names})")
    values = cls._field_defaults | values
    if missing := [name for name in cls._fields if name not in values]:
        raise TypeError(f"{owner} needs a value for {', '.join(missing)}")
    annotations = _get_annotations(cls)
    return cls(*(_convert_value(name, values[name], annotations.get(name)) for name in cls._fields))


def _convert_value(name: str, value: Any, annotation: Any) -> Any:
    if np.ndarray in (annotation, get_origin(annotation)):
        array = np.array(value, order="C")  # a copy, which the caller cannot mutate
        if array.dtype.kind not in "biuf" or np.isnan(array).any():
            raise ValueError(f"{name} must be an array of numbers, not {value!r}")
        return array
    if get_origin(annotation) is not tuple:
        validator = _SCALAR_VALIDATORS.get(annotation)
        return validator(name, value) if validator else value
    item_types = get_args(annotation)
    is_variadic = item_types[-1] is ...
    size = len(value) if hasattr(value, "__len__") else 0
    if size == 0 or not (is_variadic or size == len(item_types)):
        count = "one or more" if is_variadic else len(item_types)
        raise ValueError(f"{name} must be a sequence of {count} values, not {value!r}")
    item_types = item_types[:1] * size if is_variadic else item_types
    return tuple(_convert_value(f"{name}[{i}]", x, item_types[i]) for i, x in enumerate(value))
