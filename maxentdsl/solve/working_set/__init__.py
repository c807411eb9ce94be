"""A working-set method in the dual, for bounds on Gaussian processes of high rank."""
