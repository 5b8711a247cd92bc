"""Plots and HTML displays."""
