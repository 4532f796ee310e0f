"""Whole jobs. Only this package owns an output folder."""
