"""`solve`: from an MDP to a policy."""

from abstraction.api.mdp import MDP
from abstraction.api.policy import Policy
from abstraction.checking.atoms import add_property_labels
from abstraction.logic.property import parse_property
from abstraction.solving.objective import Objective
from abstraction.solving.properties import synthesize_property_policy, validate_synthesis_property
from abstraction.solving.synthesis import synthesize_policy, validate_objective
from abstraction.utils.records import convert_record
from abstraction.utils.validation import validate_instance


def solve(
    mdp: MDP,
    property: str | None = None,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    risk: float | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> Policy:
    """Compute an optimal policy for an abstraction.

    Without `property`, safety comes first, then the return, then progress towards the goal. The
    policy takes actions that avoid failure for ever wherever there are some, and otherwise those
    with the least probability of failure within the time limit. ``policy.proved`` tells
    whether enclosures prove its safety.

    Parameters
    ----------
    mdp : MDP
        The result of `abstract`.
    property : str, optional
        Optimise this property in PRISM's language instead: Pmax or Pmin of a co-safe or safety
        LTL formula, which may have step bounds, or Rmin or Rmax of ``F target``, ``C<=k`` or
        ``C``. An atom is a label in double quotes or a comparison on the environment's variables.
        For a comparison the abstraction is built again with that label, as ``policy.mdp``.
    horizon : int, optional
        Be optimal for exactly this many steps. The policy then depends on the step.
    discount : float, optional
        In (0, 1]. The default is 1 with a horizon or where all runs end within the time limit,
        and otherwise 1 − 1 / (time limit).
    risk : float, optional
        Maximise the return subject to this bound on the probability of failure. 1 ignores safety.
    workers : int, optional
        The number of threads. The default is one for each core.
    progress : bool, optional
        Whether to show a progress bar. By default it appears if the call takes long.

    Returns
    -------
    Policy
        For a property it may have memory: call ``policy.reset()`` before each episode.

    Raises
    ------
    TypeError
        If `mdp` is not an `MDP`, or `property` is not text.
    ValueError
        If an argument is out of range, or no policy is within `risk`. If `property` is malformed,
        is outside the classes above, exceeds a size limit, or comes with `horizon`, `discount`
        or `risk`. If the iteration does not converge.

    Examples
    --------
    >>> policy = solve(mdp, 'Pmax=? [!"unsafe" U<=60 ("A" & F "B")]')  # doctest: +SKIP
    >>> evaluate(env, policy).property_value  # doctest: +SKIP
    """
    validate_instance("mdp", mdp, MDP, "the MDP that abstract(env) gives")
    validate_objective(horizon, discount, risk, property)
    if property is None:
        policy = synthesize_policy(
            mdp,
            Objective.from_mdp(mdp),
            horizon=horizon,
            discount=discount,
            risk=risk,
            workers=workers,
            progress=progress,
        )
    else:
        prop = parse_property(property, mdp.source.variables)
        validate_synthesis_property(prop)
        policy = synthesize_property_policy(
            add_property_labels(mdp, prop), prop, workers=workers, progress=progress
        )
    return convert_record(policy, Policy)
