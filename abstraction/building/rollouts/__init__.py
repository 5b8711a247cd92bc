"""Builds an MDP from whole episodes, for environments that only have `reset` and `step`."""
