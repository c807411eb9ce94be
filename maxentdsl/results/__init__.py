"""Solutions: reports, prediction, saving and display."""
