"""The commands behind docs/speed.md."""
