"""A first look at a file, which guesses the settings that read it."""
