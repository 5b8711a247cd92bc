"""`uppaal-gym check`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from uppaal_gym.cli import output
from uppaal_gym.cli.counterexamples import write_counterexamples
from uppaal_gym.cli.export import policy_option
from uppaal_gym.cli.output import json_option, stage, to_json
from uppaal_gym.cli.output_directory import OutputDirectory, create_out_option
from uppaal_gym.cli.problem import Problem, episodes_option, problem_options
from uppaal_gym.cli.properties import build_labelled_mdp

if TYPE_CHECKING:
    from abstraction import MDP, CheckResult, Report
    from abstraction.logic.property import Property
    from abstraction.model.policy import TabularPolicy

ESTIMATE_KEYS = {
    "real_value": "property_value",
    "real_interval": "property_interval",
    "predicted_value": "predicted_property_value",
    "episodes": "episodes",
    "steps": "steps",
    "undecided_episodes": "undecided_episodes",
}
SAME_VALUE_TOLERANCE = 1e-5  # relative: the step limit of episodes then makes no difference


class _Estimate(NamedTuple):
    report: "Report | None" = None
    omission_reason: str | None = None

    @property
    def verdict(self) -> str | None:
        return self.report.verdicts.get("property") if self.report else None


@click.command("check")
@problem_options
@click.argument("texts", metavar="PROPERTY...", nargs=-1, required=True)
@policy_option
@click.option(
    "--estimate/--no-estimate",
    default=True,
    show_default=True,
    help="Also estimate each property on the real environment.",
)
@episodes_option
@create_out_option("check.json and counterexamples")
@json_option
def command(
    problem: Problem,
    texts: tuple[str, ...],
    policy: Path | None,
    estimate: bool,
    episodes: int | None,
    out: OutputDirectory | None,
    as_json: bool,
) -> int:
    """Check each PROPERTY on the abstraction of ENV, and estimate it on the real environment.

    The real episodes follow the policy that attains the value. The exit status is 3 if an estimate
    contradicts the abstraction.

    \b
    For example: 'Pmax=? [F<=6 "goal"]', 'Pmin=? [F x>0.5 & t<0.2]' or 'Rmax=? [C<=100]'.
    Labels: "unsafe", "goal", "done", "outside", "end", "init", and your own.
    Rewards: "reward" (the default), "cost" and "gain".
    """
    if episodes is not None and not estimate:
        raise ValueError("--episodes has no effect with --no-estimate")
    if out:
        out.create()
    fixed_policy = None if policy is None else _load_policy(policy)
    mdp, properties = build_labelled_mdp(problem, texts, _refuse_large_automaton)
    if fixed_policy is not None:
        fixed_policy = mdp.tabulate(fixed_policy)
        mdp = mdp.induced(fixed_policy)
    entries = []
    estimates = {}
    for prop in properties:
        with stage("checked"):
            result = mdp.check(prop.text)
        real = (
            _estimate(problem, mdp, prop, result, fixed_policy, episodes)
            if estimate
            else _Estimate()
        )
        estimates[prop.text] = real
        entries.append(_create_entry(result, real))
        if not as_json:
            click.echo("\n  ".join([f"{result} on the abstraction", *_describe(result, real)]))
    results = {"states": mdp.n_states, "transitions": mdp.n_transitions, "results": entries}
    if as_json:
        click.echo(to_json(results))
    if out:
        out.write_json("check.json", results)
        write_counterexamples(out, {text: e.report for text, e in estimates.items() if e.report})
    differs = any(real.verdict not in (None, "agrees") for real in estimates.values())
    return output.OPTIMISTIC if differs else 0


def _load_policy(path: Path) -> "TabularPolicy":
    from abstraction import Policy, load

    policy = load(path)
    if not isinstance(policy, Policy):
        raise ValueError(f"{path} holds no policy: `uppaal-gym solve --out DIR` writes one")
    return policy


def _refuse_large_automaton(prop: "Property") -> None:
    from abstraction.checking.checker import has_automaton

    has_automaton(prop)


def _estimate(
    problem: Problem,
    mdp: "MDP",
    prop: "Property",
    result: "CheckResult",
    policy: "TabularPolicy | None",
    episodes: int | None,
) -> _Estimate:
    from abstraction import Policy, evaluate
    from abstraction.checking.checker import has_automaton
    from abstraction.solving.iteration import NotConvergedError

    if not has_automaton(prop) or "init" in prop.labels:
        return _Estimate(None, "a finite simulation cannot decide this property")
    for name in prop.labels:
        label = mdp.states.labels.get(name)
        if label is not None and not (label.is_defined or label.is_determined):
            return _Estimate(
                None, f'the label "{name}" was a Python function: define it with --label'
            )
    try:
        env = problem.env
    except (ValueError, ImportError) as error:  # a saved MDP can be checked without it
        return _Estimate(None, str(error))
    try:
        policy = policy or result.policy or Policy.from_actions(mdp, [0] * mdp.n_states)
    except NotConvergedError as error:
        return _Estimate(None, str(error))
    with stage("estimated"):
        return _Estimate(
            evaluate(env, policy, episodes, problem.seed, property=prop.text, **problem.running)
        )


def _create_entry(result: "CheckResult", estimate: _Estimate) -> dict[str, object]:
    value = result.value if math.isfinite(result.value) else str(result.value)
    entry: dict[str, object] = {"property": result.property, "value": value}
    if estimate.report is not None:
        figures = estimate.report.to_dict()
        entry |= {key: figures[name] for key, name in ESTIMATE_KEYS.items()}
        entry["verdict"] = estimate.verdict
    elif estimate.omission_reason is not None:
        entry["no_estimate"] = estimate.omission_reason
    return entry


def _describe(result: "CheckResult", estimate: _Estimate) -> list[str]:
    if (report := estimate.report) is None:
        return [f"no real estimate: {estimate.omission_reason}"] * bool(estimate.omission_reason)
    lower, upper = report.property_interval or (-math.inf, math.inf)
    lines = [
        f"{report.property_value:.6g} estimated on the real environment (99% interval {lower:.6g} "
        f"to {upper:.6g}, {report.episodes:,} episodes)"
    ]
    predicted = report.predicted_property_value
    if predicted is not None and (
        isinstance(result.value, bool)
        or not math.isclose(predicted, result.value, rel_tol=SAME_VALUE_TOLERANCE, abs_tol=1e-9)
    ):
        lines.append(
            f"{predicted:.6g} on the abstraction for the same policy within {report.steps:,} steps"
        )
    if report.undecided_episodes:
        lines.append(f"{report.undecided_episodes:,} episodes were truncated while still undecided")
    if estimate.verdict is None:
        return [*lines, *report.notes]
    if estimate.verdict == "agrees":
        return [*lines, "The abstraction agrees with the real environment."]
    return [*lines, f"The abstraction differs from the real environment. {report.advice}"]
