"""UPPAAL Stratego's JSON strategies: reading and writing. See docs/uppaal.md."""

from abstraction.formats.stratego.strategy import Strategy, load_stratego
from abstraction.formats.stratego.writing import write, write_stratego

__all__ = ["Strategy", "load_stratego", "write", "write_stratego"]
