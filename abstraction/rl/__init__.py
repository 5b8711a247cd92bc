"""Gymnasium environments to learn on an abstraction and to deploy on, and a learner."""
