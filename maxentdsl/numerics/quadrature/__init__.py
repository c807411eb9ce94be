"""Adaptive Gauss-Legendre quadrature on one or two lines."""
