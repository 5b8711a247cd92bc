"""PRISM's property language: predicates, properties and their automata."""
