"""Finite MDPs of continuous environments: build, solve, check, prove, evaluate and export."""

import lazy_loader

# The names of __init__.pyi are imported on first use, so that an environment loads no solver.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
