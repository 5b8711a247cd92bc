"""`python -m benchmarks [GROUP ...]` prints a table for each group of rows."""

import os
import platform
import sys
from importlib import import_module

# Each is a module with a function `generate_rows()`.
GROUPS = (
    "stepping",
    "abstracting",
    "plain",
    "scaling",
    "solving",
    "checking",
    "exporting",
    "learning",
    "shielding",
    "proving",
    "controllers",
    "evaluating",
    "bounds",
    "trees",
    "gymnasium_tasks",
    "starting",
)
VERDICTS = {True: "met", False: "MISSED", None: ""}


def main(groups: list[str]) -> int:
    if unknown := set(groups) - set(GROUPS):
        sys.exit(f"unknown group {unknown.pop()!r}: the groups are {', '.join(GROUPS)}")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    missed_count = 0
    for group in groups or GROUPS:
        print(f"\n| {group} | result | peer | ratio | target | |\n|---|---|---|---|---|---|")
        for row in import_module(f"benchmarks.{group}").generate_rows():
            print("|", " | ".join([*row[:-1], VERDICTS[row.met]]), "|", flush=True)
            missed_count += row.met is False
    print(f"\nTargets missed: {missed_count}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
