"""One reader for each kind of domain."""
