"""Decision trees from policies, shields and tables: exact, or within a limit on the leaves."""
