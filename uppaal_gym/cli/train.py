"""`uppaal-gym train`."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from uppaal_gym.cli import output
from uppaal_gym.cli.counterexamples import write_counterexamples
from uppaal_gym.cli.output import stage, to_json
from uppaal_gym.cli.output_directory import OutputDirectory, create_out_option
from uppaal_gym.cli.problem import Problem, episodes_option, problem_options

if TYPE_CHECKING:
    from abstraction import Grid
    from abstraction.results.training import Training


class LearningProblem(Problem):
    """Its grid is the environment's `learning_grid()`, or else the coarse one."""

    def grid(self) -> "Grid | str":
        get_grid = getattr(self.env.unwrapped, "learning_grid", None)
        if get_grid and not (self.coarse or self.axes):
            return get_grid()
        return Problem.grid(replace(self, coarse=True))


@click.command("train")
@problem_options
@click.option("--steps", type=click.IntRange(1), help="Training steps.  [default: by the grid]")
@click.option(
    "--failure-penalty",
    "penalty",
    type=float,
    help="The cost of a failure in training.  [default: the environment's]",
)
@click.option(
    "--discount",
    type=float,
    help="The discount factor.  [default: 1 if all episodes end, or up to 0.99]",
)
@episodes_option
@create_out_option("mdp.npz, policy.npz, report.json, learning.png and policy.png")
@output.json_option
def command(
    problem: Problem,
    steps: int | None,
    penalty: float | None,
    discount: float | None,
    episodes: int | None,
    out: OutputDirectory | None,
    as_json: bool,
) -> int:
    """Q-learn on the abstraction of ENV, and run the result on the real environment.

    ENV is a Gymnasium id (also as module:Id), or a saved abstraction. The default grid is the
    environment's learning grid, or else the coarse one. --axis changes the coarse one.
    """
    from abstraction import evaluate
    from abstraction.formats.npz.policy import save_policy
    from abstraction.rl.episode_config import validate_failure_penalty
    from abstraction.rl.training import train
    from abstraction.solving.synthesis import validate_objective

    validate_objective(None, discount, None)
    problem = LearningProblem(**asdict(problem))
    env = problem.env
    penalty = getattr(env.unwrapped, "failure_penalty", None) if penalty is None else penalty
    penalty = None if penalty is None else validate_failure_penalty(penalty)
    if out:
        out.create()
    mdp = problem.mdp
    with stage("learnt"):
        training = train(mdp, steps, failure_penalty=penalty, discount=discount, seed=problem.seed)
    with stage("evaluated"):
        report = evaluate(env, training.policy, episodes, problem.seed, **problem.running)
    values = (
        {
            "environment": mdp.source.id or mdp.source.name,
            "grid": str(mdp.grid),
            "states": mdp.n_states,
            "transitions": mdp.n_transitions,
        }
        | _summarize_training(training)
        | report.to_dict()
    )
    click.echo(to_json(values) if as_json else f"{mdp}\n{training}\n\n{training.beside(report)}")
    if out:
        from abstraction import plot

        with stage(f"wrote {out}"):
            mdp.save(out.get_path("mdp.npz"))
            save_policy(training.policy, out.get_path("policy.npz"))
            out.write_json("report.json", values)
            out.write_figure("learning.png", plot(training, report))
            out.write_map("policy.png", training.policy, env, training.policy, problem.seed)
            write_counterexamples(out, report, training.policy)
    return output.OPTIMISTIC if report.verdict == "optimistic" else 0


def _summarize_training(training: "Training") -> dict[str, Any]:
    optimum = training.optimum.prediction
    assert optimum is not None
    return {
        "learning_steps": training.steps,
        "failure_penalty": training.failure_penalty,
        "discount": training.discount,
        "optimal_return": optimum.mean_return,
        "optimal_unsafe_rate": optimum.unsafe_rate,
        "curve": [
            {"steps": steps, "mean_return": score.mean_return, "unsafe_rate": score.unsafe_rate}
            for steps, score in training.curve
        ],
    }
