"""Whole models as unknowns, under conjugate priors."""
