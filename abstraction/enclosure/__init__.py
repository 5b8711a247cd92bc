"""Enclosures: sets that contain every result of a kernel on a box of states and noise."""
