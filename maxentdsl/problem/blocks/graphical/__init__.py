"""Blocks for many finite variables at once, whose joint outcomes are never listed."""
