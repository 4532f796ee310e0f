"""The one path from images to features and logits: row order, encoder and cache."""
