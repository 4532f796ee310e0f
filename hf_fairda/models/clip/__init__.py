"""CLIP's text tower, and PDA's prompts."""
