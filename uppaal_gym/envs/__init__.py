"""One module for each environment, imported at the first access to its class."""

import lazy_loader

from uppaal_gym.registration import ENTRIES

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={entry.module: [entry.class_name] for entry in ENTRIES}
)
