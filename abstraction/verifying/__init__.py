"""Two-sided bounds on the value of a property, proved for a kernel from its enclosures."""
