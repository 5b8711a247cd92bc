"""Model checking with Storm."""
