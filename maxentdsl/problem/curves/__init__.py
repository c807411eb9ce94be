"""Convex functions of rows, whose values other rows may use."""
