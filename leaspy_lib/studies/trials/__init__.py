"""Randomised trials: their analysis, and their planning."""
