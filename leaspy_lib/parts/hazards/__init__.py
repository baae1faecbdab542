"""Hazards of competing events."""
