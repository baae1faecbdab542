"""Model files: ours, of every format, and those of Leaspy."""
