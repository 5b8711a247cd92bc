"""Infrastructure without domain knowledge: validation, compilation, parallelism, files."""
