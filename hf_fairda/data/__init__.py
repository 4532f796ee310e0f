"""Domains as datasets.Dataset objects, and the batches made from them."""
