"""These steps train a target again."""
