"""The statements that fit the unknowns, and their lowering to rows."""
