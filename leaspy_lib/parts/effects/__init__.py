"""The law of the random effects."""
