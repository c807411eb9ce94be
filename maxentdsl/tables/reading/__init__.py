"""From a file, a folder or a data frame to a `Table`."""
