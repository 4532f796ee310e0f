"""The commands behind the docs' accuracy figures."""
