"""Distributions as values: what `observe`, `logp`, `quantile` and `predictive` take."""
