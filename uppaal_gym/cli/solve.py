"""`uppaal-gym solve`."""

import click

from uppaal_gym.cli import output
from uppaal_gym.cli.counterexamples import write_counterexamples
from uppaal_gym.cli.output import stage, to_json
from uppaal_gym.cli.output_directory import OutputDirectory, create_out_option
from uppaal_gym.cli.problem import Problem, episodes_option, problem_options
from uppaal_gym.cli.properties import build_labelled_mdp


@click.command("solve")
@problem_options
@click.option(
    "--property",
    "property_text",
    metavar="PROPERTY",
    help="Optimise this, as in 'Pmax=? [F<=60 x>8]'.  [default: safety, then return]",
)
@click.option("--horizon", type=click.IntRange(1), help="Optimise for exactly this many steps.")
@click.option("--discount", type=float, help="The discount factor.  [default: from the time limit]")
@click.option("--risk", type=float, help="The largest acceptable probability of failure.")
@episodes_option
@create_out_option("mdp.npz, policy.npz, report.json, policy.png and counterexamples")
@output.json_option
def command(
    problem: Problem,
    property_text: str | None,
    horizon: int | None,
    discount: float | None,
    risk: float | None,
    episodes: int | None,
    out: OutputDirectory | None,
    as_json: bool,
) -> int:
    """Abstract ENV, solve it, and evaluate the policy on the real environment.

    ENV is a Gymnasium id (also as module:Id), or a saved abstraction.
    """
    from abstraction import evaluate, solve
    from abstraction.solving.properties import validate_synthesis_property
    from abstraction.solving.synthesis import validate_objective

    validate_objective(horizon, discount, risk, property_text)
    env = problem.env
    if out:
        out.create()
    texts = [] if property_text is None else [property_text]
    mdp, _ = build_labelled_mdp(problem, texts, validate_synthesis_property)
    with stage("solved"):
        policy = solve(
            mdp,
            property_text,
            horizon=horizon,
            discount=discount,
            risk=risk,
            workers=problem.workers,
        )
    with stage("evaluated"):
        report = evaluate(env, policy, episodes, problem.seed, **problem.running)
    results = {
        "environment": mdp.source.id or mdp.source.name,
        "grid": str(mdp.grid),
        "states": mdp.n_states,
        "transitions": mdp.n_transitions,
        "samples": mdp.n_samples,
        "horizon": policy.horizon,
        "discount": policy.discount,
        "proved": policy.proved,
    } | report.to_dict()
    click.echo(to_json(results) if as_json else f"{mdp}\n{policy}\n\n{report}")
    if out:
        with stage(f"wrote {out}"):
            mdp.save(out.get_path("mdp.npz"))
            policy.save(out.get_path("policy.npz"))
            out.write_json("report.json", results)
            out.write_map("policy.png", policy, env, policy, problem.seed)
            write_counterexamples(out, report, policy)
    return output.OPTIMISTIC if report.verdict == "optimistic" else 0
