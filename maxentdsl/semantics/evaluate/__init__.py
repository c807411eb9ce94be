"""The evaluator, and the built-in names."""
