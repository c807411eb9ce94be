"""Reductions of a problem, each with the lift that undoes it."""
