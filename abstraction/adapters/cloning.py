"""Seeded copies of an environment, so that a task gives the same result wherever it runs."""

import io
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from abstraction.simulation.wrappers import get_wrapper_chain

type Generator = np.random.Generator | np.random.RandomState | random.Random

_GENERATOR_TYPES = np.random.Generator, np.random.RandomState, random.Random
_LOCK = threading.RLock()  # threads share the global generators


class EnvCloner:
    """Creates seeded copies of `env`. If it cannot be pickled, `seeded` yields `env` itself.

    Attributes
    ----------
    pickle_error : str
        Why `env` cannot be pickled, or the empty string.
    """

    def __init__(self, env: gym.Env) -> None:
        self._env: gym.Env | None = None
        self._pickled = b""
        self.pickle_error = ""
        try:
            self._pickled = _pickle_with_generators(env)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError) as error:
            self._env = env
            self.pickle_error = str(error)

    @contextmanager
    def seeded(self, *seed: int) -> Iterator["SeededEnv"]:
        """Yield a copy that has been seeded with `seed` and reset, and does not render."""
        env, generators = pickle.loads(self._pickled) if self._pickled else (self._env, ())
        assert env is not None
        core = env.unwrapped
        render_mode = core.render_mode
        if render_mode is not None:
            core.render_mode = None
        try:
            with seed_env(env, *seed, generators=generators) as seeded:
                yield seeded
        finally:
            if render_mode is not None:
                core.render_mode = render_mode

    def __getstate__(self) -> dict[str, Any]:
        if self.pickle_error:
            raise ValueError(f"the environment cannot be sent to a worker: {self.pickle_error}")
        return vars(self)


class SeededEnv:
    """An environment, with all the random generators that it is known to draw from."""

    def __init__(self, env: Any, generators: Iterable[Generator]) -> None:
        self.env = env
        self.generators = list({id(each): each for each in generators}.values())

    def reseed(self, seed: Sequence[int]) -> int:
        """Seed each generator differently. Return one more seed, for `reset`."""
        state = np.random.SeedSequence(seed).generate_state(len(self.generators) + 2)
        *seeds, env_seed, reset_seed = state
        for generator, value in zip(self.generators, map(int, seeds), strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(value).state
            else:
                generator.seed(value)
        self.env.unwrapped.np_random = np.random.default_rng(env_seed)
        return int(reset_seed)


@contextmanager
def seed_env(env: gym.Env, *seed: int, generators: Iterable[Generator] = ()) -> Iterator[SeededEnv]:
    """Seed and reset `env`. On exit, restore the global and module-level generators."""
    modules = [sys.modules.get(name) for name in _get_module_names(env)]
    shared = [np.random.mtrand._rand, random.seed.__self__]  # type: ignore[attr-defined]
    shared += _find_generators(filter(None, modules))
    with _LOCK, _isolate_other_threads():
        states = [_get_state(generator) for generator in shared]
        try:
            seeded = SeededEnv(env, [*shared, *(generators or _find_generators(_get_layers(env)))])
            env.reset(seed=seeded.reseed(seed))
            yield seeded
        finally:
            for generator, state in zip(shared, states, strict=True):
                _set_state(generator, state)


@contextmanager
def _isolate_other_threads() -> Iterator[None]:
    """Dask's own threads draw from the module `random`. Meanwhile they get another generator."""
    thread_id = threading.get_ident()
    substitute = random.Random()

    def dispatch_by_thread(name: str, original: Callable[..., object]) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            is_owner = threading.get_ident() == thread_id
            return (original if is_owner else getattr(substitute, name))(*args, **kwargs)

        return call

    names = ("choice", "random", "sample", "shuffle", "uniform") * ("distributed" in sys.modules)
    originals = {name: getattr(random, name) for name in names}
    vars(random).update({name: dispatch_by_thread(name, each) for name, each in originals.items()})
    try:
        yield
    finally:
        vars(random).update(originals)


def _get_layers(env: gym.Env) -> list[object]:
    return [*get_wrapper_chain(env), getattr(env.unwrapped, "dynamics", env.unwrapped)]


def _get_module_names(env: gym.Env) -> list[str]:
    """Return the modules that define the environment's classes, apart from libraries."""
    names = {cls.__module__ for layer in _get_layers(env) for cls in type(layer).__mro__}
    libraries = "builtins", "typing", "abc", "gymnasium", "abstraction"
    return sorted(name for name in names if name.partition(".")[0] not in libraries)


def _find_generators(owners: Iterable[object]) -> list[Generator]:
    values = (value for owner in owners for value in getattr(owner, "__dict__", {}).values())
    return [value for value in values if _is_generator(value)]


def _is_generator(value: object) -> bool:
    return isinstance(value, _GENERATOR_TYPES) and not isinstance(value, random.SystemRandom)


def _get_state(generator: Generator) -> object:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Generator, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _pickle_with_generators(env: gym.Env) -> bytes:
    """Return the pickle of (env, the generators in it), which a first pickling pass finds."""
    generators = []

    class GeneratorFinder(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, gym.Space):
                _ = value.np_random  # a space makes its generator on first use
            elif _is_generator(value):
                generators.append(value)
            return super().reducer_override(value)

    # A worker cannot import a module that was loaded from a path, so it is pickled by value.
    local = [sys.modules[name] for name in _get_module_names(env) if _is_loaded_from_path(name)]
    with _LOCK:
        for module in local:
            cloudpickle.register_pickle_by_value(module)
        try:
            GeneratorFinder(io.BytesIO()).dump(env)
            pickled = cloudpickle.dumps((env, generators))
        finally:
            for module in local:
                cloudpickle.unregister_pickle_by_value(module)
    pickle.loads(pickled)
    return pickled


def _is_loaded_from_path(name: str) -> bool:
    if name == "__main__" or name not in sys.modules:
        return False  # cloudpickle already pickles these by value
    package = name.partition(".")[0]
    spec = PathFinder.find_spec(package)
    return spec is None or spec.origin != getattr(sys.modules.get(package), "__file__", None)
