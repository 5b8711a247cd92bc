"""Partitions of an observation space into cells."""
