"""The values that evaluation, model checking and training return."""
