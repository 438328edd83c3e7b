"""Finding a network that stays within a tolerance of a function."""
