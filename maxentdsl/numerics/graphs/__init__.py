"""Sums and maxima over all the outcomes of many finite variables, by passing messages along a junction tree."""
