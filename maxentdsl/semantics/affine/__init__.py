"""From an expression graph to rows that are affine in the blocks' moments."""
