"""Unknowns, and expression graphs at their outcomes."""
