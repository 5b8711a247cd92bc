"""Procedures that combine building, solving and evaluating."""
