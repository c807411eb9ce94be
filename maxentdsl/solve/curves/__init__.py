"""Problems with curves, as sequences of problems without."""
