"""Configuration: from files and arguments to checked settings."""
