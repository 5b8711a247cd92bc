"""States, MDPs, policies and shields as arrays, and queries on them."""
