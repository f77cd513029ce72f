"""The cases and peers of each family."""
