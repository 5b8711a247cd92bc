"""Constructions that derive a model or a policy from another."""
