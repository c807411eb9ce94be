"""Blocks, terms and costs: the mathematics, with no syntax."""
