"""Long-run solvers."""
