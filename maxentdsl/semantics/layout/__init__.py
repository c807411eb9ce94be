"""From rows and variables to the blocks and terms of a problem."""
