"""What reports ask of the priors or of a fit."""
