"""A distribution on listed outcomes."""
