"""`uppaal-gym compress`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from abstraction.utils.progress import log_message
from uppaal_gym.cli.environments import restore_env
from uppaal_gym.cli.output import json_option, stage, to_json
from uppaal_gym.cli.problem import split_module_prefix

if TYPE_CHECKING:
    import gymnasium as gym

    from abstraction import MDP, DecisionTree, Policy, Shield

OUTPUT_SUFFIXES = (".c", ".py", ".dot", ".json", ".npz")
MAX_SMALLER_TREES = 4
DEFAULT_EPISODE_COUNT = 10_000  # for a compiled environment
REPORT_KEYS = ("episodes", "mean_return", "return_interval", "unsafe_rate", "property_value")

type Row = dict[str, Any]


@click.command("compress")
@click.argument("name", metavar="FILE")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--max-leaves", type=click.IntRange(1), help="Limit the size.  [default: exact]")
@click.option(
    "--mdp",
    "mdp_path",
    type=click.Path(path_type=Path),
    help="The saved abstraction of FILE, for --max-leaves.  [default: mdp.npz beside FILE]",
)
@click.option(
    "--shield",
    "shield_path",
    type=click.Path(path_type=Path),
    help="The saved shield that a policy's tree obeys.  [default: that of the abstraction]",
)
@click.option(
    "--episodes",
    type=click.IntRange(2),
    help=f"Real episodes for each row.  [default: {DEFAULT_EPISODE_COUNT}, or fewer in Python]",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--workers", type=click.IntRange(1), help="Cores to use.  [default: all]")
@json_option
def command(
    name: str,
    output: Path,
    max_leaves: int | None,
    mdp_path: Path | None,
    shield_path: Path | None,
    episodes: int | None,
    seed: int,
    workers: int | None,
    as_json: bool,
) -> int:
    """Convert a saved policy or shield to a decision tree, and print leaves against real return.

    The suffix of OUTPUT selects the format: .c, .py, .dot, .json (UPPAAL Stratego), or .npz (a
    saved tree, which is also a valid FILE). With --max-leaves the tree loses return or allows
    fewer actions, but never takes an action that the shield forbids where a run can go.
    Write MODULE:FILE if a module of yours registers the environment.
    """
    from abstraction import DecisionTree, Shield, load
    from abstraction.api.tree import find_trees

    module, path = split_module_prefix(name)
    file = Path(path).expanduser()
    output = output.expanduser()
    _validate_output(output)
    if max_leaves is None and (mdp_path or shield_path):
        raise ValueError("--mdp and --shield apply only with --max-leaves")
    controller = _load_controller(file)
    env = _restore_env(controller, module, file)
    if isinstance(controller, DecisionTree):
        if max_leaves is not None:
            raise ValueError(f"{file} is a tree: --max-leaves needs a saved policy or shield")
        trees = [controller]
    else:
        mdp = None if max_leaves is None else _load_mdp(file, mdp_path, controller)
        shield = None if shield_path is None else load(shield_path)
        if not isinstance(shield, Shield | None):
            raise ValueError(f"--shield needs a saved shield, and {shield_path} holds none")
        with stage("compressed"):
            trees = find_trees(controller, max_leaves, mdp, shield, workers)
    tree = trees[-1]
    if output.suffix.lower() == ".npz":
        tree.save(output)
    else:
        tree.export(output)
    smaller_trees = trees[:-1][:: len(trees) // (MAX_SMALLER_TREES + 1) + 1]
    tables = [] if isinstance(controller, DecisionTree) else [controller]
    with stage("evaluated"):
        rows = [
            _measure(subject, env, episodes, seed, workers)
            for subject in (*smaller_trees, tree, *tables)
        ]
    figures = {
        "output": str(output),
        "leaves": tree.n_leaves,
        "depth": tree.depth,
        "proved": tree.proved,
        "notes": tree.notes,
        "results": rows,
    }
    basis = [tree.guarantee.describe(tree.source)] if tree.guarantee and tree.source else []
    summary = [repr(tree), *basis, *tree.notes, "", _format_rows(rows, tree), f"\nWrote {output}"]
    click.echo(to_json(figures) if as_json else "\n".join(summary))
    return 0


def _validate_output(output: Path) -> None:
    from abstraction.formats.npz.archive import open_archive

    if output.suffix.lower() not in OUTPUT_SUFFIXES:
        raise ValueError(f"OUTPUT must end in one of {', '.join(OUTPUT_SUFFIXES)}, got {output}")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"cannot write {output}: there is no directory {output.parent}")
    kind = "tree"
    with suppress(ValueError, OSError), open_archive(output) as archive:
        kind = archive.header["kind"]
    if kind != "tree":
        raise ValueError(f"OUTPUT {output} would replace a saved {kind}: choose another name")


def _load_controller(file: Path) -> "Policy | Shield | DecisionTree":
    from abstraction import DecisionTree, Policy, Shield, load

    controller = load(file)
    if not isinstance(controller, Policy | Shield | DecisionTree):
        raise ValueError(
            f"{file} holds a saved {type(controller).__name__}: FILE must be a policy or a shield, "
            "as `solve --out` and `shield --out` write them"
        )
    return controller


def _load_mdp(file: Path, path: Path | None, controller: "Policy | Shield") -> "MDP | None":
    """Return the MDP at `path`, or else one beside `file` that has the controller's states."""
    from abstraction import MDP, load
    from abstraction.api.tree import require_same_states

    if path is not None:
        mdp = load(path)
        if not isinstance(mdp, MDP):
            raise ValueError(f"--mdp needs a saved abstraction, and {path} holds none")
        return mdp
    for candidate in sorted(file.parent.glob("*mdp.npz")):
        try:
            if isinstance(mdp := load(candidate), MDP):
                require_same_states(str(candidate), mdp.states, controller.states)
                log_message(f"using the abstraction {candidate}")
                return mdp
        except ValueError as error:
            log_message(f"skipped: {error}")
    return None


def _restore_env(
    controller: "Policy | Shield | DecisionTree", module: str, file: Path
) -> "gym.Env | None":
    """Return the controller's environment, if it can be made here."""
    if controller.states is None:
        return None
    try:
        return restore_env(controller.states.source, module, str(file), {})
    except ValueError as error:
        if module:
            raise
        log_message(f"the real return is not measured: {error}")
        return None


def _measure(
    subject: "Policy | Shield | DecisionTree",
    env: "gym.Env | None",
    episodes: int | None,
    seed: int,
    workers: int | None,
) -> Row:
    """Return the size and the real results of `subject`. A shield guards a random agent."""
    from abstraction import DecisionTree, evaluate
    from abstraction.model.shield import TabularShield
    from abstraction.simulation.compiled import get_compiled_simulator
    from abstraction.workflows.agents import RandomAgent

    row: Row = {"leaves": subject.n_leaves if isinstance(subject, DecisionTree) else None}
    if env is None:
        return row
    shield = subject.shield if isinstance(subject, DecisionTree) else subject
    agent: Any = subject
    if isinstance(shield, TabularShield):
        agent = shield.guard(RandomAgent(shield.allowed.shape[1]))
    if episodes is None and get_compiled_simulator(env) is not None:
        episodes = DEFAULT_EPISODE_COUNT
    report = evaluate(env, agent, episodes, seed, workers=workers).to_dict()
    return row | {key: report.get(key) for key in REPORT_KEYS}


def _format_rows(rows: list[Row], tree: "DecisionTree") -> str:
    from abstraction.utils.tables import format_percent, format_text_table

    if "episodes" not in rows[0]:
        return "Leaves of the trees found: " + ", ".join(
            f"{r['leaves']:,}" for r in rows if r["leaves"]
        )
    table = [["leaves", "return", "99% interval", "unsafe", *["property"] * bool(tree.property)]]
    for row in rows:
        size = "table" if row["leaves"] is None else f"{row['leaves']:,}"
        interval = "{:.6g} to {:.6g}".format(*row["return_interval"])
        table.append(
            [size, f"{row['mean_return']:.6g}", interval, format_percent(row["unsafe_rate"])]
        )
        if tree.property:
            value = row["property_value"]
            table[-1].append("-" if value is None else f"{value:.4g}")
    agent = " of a random agent under the shield" if tree.is_shield else ""
    heading = f"Estimated from {rows[0]['episodes']:,} real episodes{agent}:"
    return f"{heading}\n{format_text_table(table)}"
