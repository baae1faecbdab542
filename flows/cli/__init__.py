"""The `leaspy-flow` command. Each file adds its commands in `declare`, and imports what is heavy only to run one."""

from .program import main

__all__ = ["main"]
