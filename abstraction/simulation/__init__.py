"""The interface between an environment and the algorithms that sample it."""
