"""Scores over `tuples`: cut at their sums, tabulated as a factor graph, and reduced by passing messages."""
