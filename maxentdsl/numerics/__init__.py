"""Numerical tools that know no blocks: factorisations, conjugate gradients, quadrature and the tolerances."""
