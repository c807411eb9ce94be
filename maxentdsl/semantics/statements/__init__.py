"""What each statement declares or asks."""
