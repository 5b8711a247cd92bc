"""The public classes and functions, which delegate to the lower layers."""
