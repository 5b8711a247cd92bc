"""Names that are safe to write into a model, whatever text a user chose."""

import re
from collections.abc import Collection, Iterable

# The reserved words of PRISM and Storm.
_KEYWORDS = """
A C E F G I P Pmax Pmin R Rmax Rmin S U W X bool ceil clock const ctmc ctmdp double dtmc endinit
endinvariant endmodule endobservables endplayer endrewards endsystem false filter floor formula func
global init int invariant label lts ma max mdp min module nondeterministic observable observables of
player pomdp popta prob probabilistic pta rate rewards smg stochastic system true
"""
KEYWORDS = frozenset(_KEYWORDS.split())


def make_unique_name(name: str, taken: Collection[str]) -> str:
    """Return `name` with enough trailing underscores to differ from `taken`."""
    while name in taken:
        name += "_"
    return name


def make_identifiers(names: Iterable[str], keywords: Collection[str] = KEYWORDS) -> list[str]:
    """Return distinct ASCII identifiers for `names`. A valid identifier is unchanged."""
    names = list(names)
    cleaned = [re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII) for name in names]
    kept = {name for name, clean in zip(names, cleaned, strict=True) if name == clean}
    taken = kept | set(keywords)
    result = []
    kept -= set(keywords)
    for name, clean in zip(names, cleaned, strict=True):
        result.append(name if name in kept else make_unique_name(clean, taken))
        taken.add(result[-1])
        kept.discard(name)
    return result
