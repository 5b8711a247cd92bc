"""The header entry for the safety guarantee of a shield or a policy."""

from abstraction.formats.npz.archive import Header
from abstraction.model.guarantee import BASES, SafetyGuarantee
from abstraction.utils.validation import validate_bool, validate_float, validate_int


def encode_guarantee(guarantee: SafetyGuarantee) -> Header:
    return {
        "basis": guarantee.basis,
        "coverage": guarantee.coverage,
        "starts_enclosed": guarantee.starts_enclosed,
        "horizon": guarantee.horizon,
        "risk": guarantee.risk,
        "worst_risk": guarantee.worst_risk,
        "n_samples": guarantee.sample_count,
        "unproved_reason": guarantee.unproved_reason,
        "assumptions": guarantee.assumptions,
    }


def decode_guarantee(encoded: Header) -> SafetyGuarantee:
    if encoded["basis"] not in BASES:
        raise ValueError(f"basis must be one of {BASES}, not {encoded['basis']!r}")
    horizon = encoded["horizon"]
    risk, worst_risk = (
        None if encoded[key] is None else _read_probability(encoded, key)
        for key in ("risk", "worst_risk")
    )
    return SafetyGuarantee(
        basis=encoded["basis"],
        coverage=_read_probability(encoded, "coverage"),
        starts_enclosed=validate_bool("starts_enclosed", encoded["starts_enclosed"]),
        horizon=None if horizon is None else validate_int("horizon", horizon, minimum=1),
        risk=risk,
        worst_risk=worst_risk,
        sample_count=validate_int("n_samples", encoded["n_samples"], minimum=0),
        unproved_reason=str(encoded["unproved_reason"]),
        assumptions=tuple(map(str, encoded["assumptions"])),
    )


def decode_version_1_guarantee(header: Header) -> SafetyGuarantee:
    """Read the two keys that a shield had before there were enclosures."""
    sample_count = header["n_samples"]
    return SafetyGuarantee(
        basis="exact" if sample_count is None else "samples",
        coverage=_read_probability(header, "coverage"),
        sample_count=validate_int("n_samples", sample_count or 0, minimum=0),
        unproved_reason="the file has format version 1",
    )


def _read_probability(encoded: Header, key: str) -> float:
    # A sum of probabilities can exceed its range by a rounding error.
    if not -1e-9 <= (value := validate_float(key, encoded[key])) <= 1:
        raise ValueError(f"{key} must be a probability, not {value!r}")
    return max(value, 0.0)
