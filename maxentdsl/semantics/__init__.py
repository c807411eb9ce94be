"""Names, shapes and vectorised evaluation: from a syntax tree to a problem."""
