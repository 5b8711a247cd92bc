"""Environments in plain Python: any object with `step_from`, or one whose state can be set."""
