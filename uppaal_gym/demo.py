"""The main jobs from end to end: `python -m uppaal_gym.demo`."""

from importlib.util import find_spec

import gymnasium as gym
import stormvogel

from abstraction import abstract, solve, verify
from uppaal_gym.cli import main as run_command
from uppaal_gym.cli.output import stage

PROPERTY = 'Pmax=? [F<=6 "goal"]'


def main() -> int:
    """Run the demo, and return the exit status."""
    env = gym.make("RandomWalk-v0")
    print("1. RandomWalk on its coarse grid, as a stormvogel model", flush=True)
    with stage("abstracted, solved and exported"):
        mdp = abstract(env, "coarse")
        policy = solve(mdp)
        model = mdp.to_stormvogel()
    print(mdp, model, sep="\n")

    print("\n2. Model checking, on the abstraction")
    if find_spec("stormpy") is None:
        print('  This needs Storm, which has wheels for Linux and macOS: pip install ".[storm]"')
    else:
        value = stormvogel.model_checking(model, PROPERTY).at_init()
        print(f"  stormvogel          {PROPERTY}: {value:.10g}")
        print(f"  mdp.check           {mdp.check(PROPERTY)}")
        print(f"  the induced chain   {mdp.induced(policy).check('R=? [F "end"]')}")

    print("\n3. stormvogel's simulate_path, with the computed policy as its scheduler")
    path = stormvogel.simulate_path(model, steps=20, scheduler=policy.scheduler(model), seed=1)
    for action, state in path.path:
        if (bounds := mdp.bounds_of(state)) is None:
            print(f"  {action.label} -> {', '.join(state.labels)}")
            break
        cell = (f"{name} in [{low:.2f}, {high:.2f})" for name, (low, high) in bounds.items())
        print(f"  {action.label} -> {', '.join(cell)}")

    print("\n4. Proved bounds for the environment itself", flush=True)
    with stage("verified"):
        print(verify(env, PROPERTY, tolerance=0.01))

    print("\n5. uppaal-gym solve BouncingBall-v0", flush=True)
    return run_command(["solve", "BouncingBall-v0"])


if __name__ == "__main__":
    raise SystemExit(main())
