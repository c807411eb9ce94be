"""From columns to a file, a folder, a data frame or a saved solution."""
