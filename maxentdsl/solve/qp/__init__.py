"""The quadratic program of one Newton step, and its solvers."""
