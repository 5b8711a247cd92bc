"""`uppaal-gym shield`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from uppaal_gym.cli import output
from uppaal_gym.cli.counterexamples import write_counterexamples
from uppaal_gym.cli.output import stage, to_json
from uppaal_gym.cli.output_directory import OutputDirectory, create_out_option
from uppaal_gym.cli.problem import Problem, episodes_option, problem_options

if TYPE_CHECKING:
    from abstraction import Report, Shield

TEST_KEYS = "episodes", "unsafe_episodes", "unsafe_rate", "unsafe_interval", "outside_rate"


@click.command("shield")
@problem_options
@click.option("--risk", type=float, help="Bound the probability of failure, for unbounded noise.")
@click.option(
    "--horizon", type=click.IntRange(1), help="Steps that --risk is for.  [default: the time limit]"
)
@episodes_option
@create_out_option("shield.npz, report.json and shield.png")
@output.json_option
def command(
    problem: Problem,
    risk: float | None,
    horizon: int | None,
    episodes: int | None,
    out: OutputDirectory | None,
    as_json: bool,
) -> int:
    """Compute a shield for ENV, and test it on the real environment.

    Two agents run under it: a random one, and one that always takes the riskiest allowed action.
    Without --risk they also run with unlucky=True, if ENV has that argument. The exit status is 3
    if the shield covers every start and the episodes contradict its guarantee.
    """
    from abstraction import evaluate, shield
    from abstraction.api.shield import validate_risk_arguments
    from abstraction.workflows.agents import RandomAgent, build_adversarial_policy

    validate_risk_arguments(risk, horizon)
    envs = {"": problem.env}
    if out:
        out.create()
    mdp = problem.mdp
    if risk is None and mdp.source.arguments.get("unlucky") is False:
        envs[", unlucky"] = problem.make(unlucky=True)
    with stage("shielded"):
        env = problem.env if problem.is_saved and risk else None
        result = shield(mdp, risk=risk, horizon=horizon, env=env, workers=problem.workers)
    with stage("tested"):
        agents: dict[str, Callable[..., object]] = {
            "random": result.guard(RandomAgent(mdp.n_actions)),
            "riskiest": build_adversarial_policy(mdp, result),
        }
        options = {"steps": result.horizon, **problem.running}
        reports = {
            name + suffix: evaluate(env, agent, episodes, problem.seed, **options)
            for suffix, env in envs.items()
            for name, agent in agents.items()
        }
    is_contradicted = result.coverage == 1 and any(
        report.unsafe_episodes and report.unsafe_interval[0] >= (risk or 0)
        for report in reports.values()
    )
    summary = {
        "environment": mdp.source.id or mdp.source.name,
        "grid": str(mdp.grid),
        "states": mdp.n_states,
        "coverage": result.coverage,
        "proved": result.proved,
        "risk": result.risk,
        "steps": result.horizon,
        "basis": result.basis,
        "tests": {
            name: {key: getattr(report, key) for key in TEST_KEYS}
            for name, report in reports.items()
        },
    }
    click.echo(to_json(summary) if as_json else _format_text(result, reports, is_contradicted))
    if out:
        with stage(f"wrote {out}"):
            result.save(out.get_path("shield.npz"))
            out.write_json("report.json", summary)
            out.write_map("shield.png", result, problem.env, agents["random"], problem.seed)
            write_counterexamples(out, reports, result)
    return output.OPTIMISTIC if is_contradicted else 0


def _format_text(shield: "Shield", reports: dict[str, "Report"], is_contradicted: bool) -> str:
    from abstraction.utils.tables import format_percent, format_text_table

    rows = [("agent", "episodes", "unsafe", "rate at most (99%)", "left the grid")]
    rows += [
        (
            name,
            f"{report.episodes:,}",
            f"{report.unsafe_episodes:,}",
            format_percent(report.unsafe_interval[1]),
            f"{report.outside_episodes:,}",
        )
        for name, report in reports.items()
    ]
    text = f"{shield}\n\n{format_text_table(rows)}"
    if not is_contradicted:
        return text
    if shield.proved:
        cause = (
            "Unless unlucky=True leaves the range of the noise, this is a bug: please report it."
        )
        return f"{text}\nReal episodes contradict the proof. {cause}"
    cause = "Use more samples, or define the environment by a kernel for a proof."
    if shield.guarantee.basis == "exact":
        cause = "The environment probably has hidden state."
    return f"{text}\nThe shield is optimistic: real episodes failed. {cause}"
