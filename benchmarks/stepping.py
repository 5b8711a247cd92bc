"""`step`, `step_from` and the vector environment, compared with uppaal-gym 1.0.1."""

import json
from collections.abc import Iterator

from benchmarks.harness import REFERENCE, ROOT, Row, run_python
from uppaal_gym.registration import ENTRIES

IDS = [entry.id for entry in ENTRIES if entry.id != "PasswordGuessing-v0"]
LOOPS = {
    "step": ("`step` through `gym.make`", 2),
    "step_from": ("`step_from`, array", 2),
    "step_from_tuple": ("`step_from`, tuple", 2),
    "vector": ("`make_vec`, 4096", 100),
}


def measure_loop_rates(name: str, *loops: str, reference: bool) -> list[float]:
    script = str(ROOT / "benchmarks" / "loops.py")
    return json.loads(run_python(script, name, *loops, path=[REFERENCE if reference else ROOT]))


def generate_rows() -> Iterator[Row]:
    for name in IDS:
        rates = measure_loop_rates(name, *LOOPS, reference=False)
        peer_rates = measure_loop_rates(name, *LOOPS, reference=True)
        for (title, target), rate, peer_rate in zip(LOOPS.values(), rates, peer_rates, strict=True):
            yield Row.from_rates(f"{name}: {title}", rate, peer_rate, target)
