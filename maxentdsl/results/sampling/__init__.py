"""Standard errors: by linearisation or by replicates, under a design."""
