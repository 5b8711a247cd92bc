"""`uppaal-gym export`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from abstraction.formats import MODEL_FORMATS, get_model_writer
from uppaal_gym.cli.output import json_option, stage, to_json
from uppaal_gym.cli.problem import Problem, problem_options

if TYPE_CHECKING:
    from abstraction import MDP

HELP = "Write the abstraction of ENV to FILE, in the format that its suffix names.\n\n\b\n" + (
    "\n".join(f"{suffix}  {each.summary}" for suffix, each in MODEL_FORMATS.items())
)

policy_option = click.option(
    "--policy",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Use the Markov chain of this saved policy.",
)


def build_exported_model(problem: Problem, policy_file: Path | None) -> "MDP":
    """Return the abstraction or, with a policy, the chain that the policy induces on it."""
    from abstraction import Policy, load

    if policy_file is None:
        return problem.mdp
    policy = load(policy_file)
    if not isinstance(policy, Policy):
        raise ValueError(f"{policy_file} holds no policy: `uppaal-gym solve --out DIR` writes one")
    return problem.mdp.induced(policy)


@click.command("export", help=HELP)
@problem_options
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@policy_option
@click.option(
    "--confidence",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="For rollouts: write intervals that all hold with this probability.",
)
@click.option(
    "--complete-support",
    is_flag=True,
    help="With --confidence: assume that every possible successor was observed.",
)
@json_option
def command(
    problem: Problem,
    file: Path,
    policy: Path | None,
    confidence: float | None,
    complete_support: bool,
    as_json: bool,
) -> None:
    """Write the model, and print the names of its files."""
    write = get_model_writer(file)
    if complete_support and confidence is None:
        raise ValueError("--complete-support applies only with --confidence")
    if not file.expanduser().parent.is_dir():  # before the abstraction is built, which takes time
        raise ValueError(f"cannot write {file}: there is no directory {file.parent}")
    mdp = build_exported_model(problem, policy)
    model = mdp if confidence is None else mdp.to_intervals(confidence, complete_support)
    with stage("exported"):
        files = [str(path) for path in write(model, file)]
    sizes = {"states": model.n_states, "transitions": model.n_transitions}
    click.echo(to_json(sizes | {"files": files}) if as_json else "\n".join(files))
