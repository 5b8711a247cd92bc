"""The UPPAAL hybrid-system benchmarks as Gymnasium environments. Importing this registers them."""

import lazy_loader

from uppaal_gym import envs
from uppaal_gym.registration import register_builtin_envs

# Imported on first use, since most of these load numba.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "envs": envs.__all__,
        "kernel.definition": ["Kernel", "normal_ppf", "single"],
        "kernel.env": ["KernelEnv"],
        "model_files": ["model_path"],
        "registration": ["make_vec", "register"],
    },
)

register_builtin_envs()
