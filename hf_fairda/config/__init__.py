"""Arguments, options and recipes."""
