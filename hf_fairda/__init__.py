"""Fair, imbalance-aware unsupervised domain adaptation for the Hugging Face ecosystem."""

__version__ = "0.1.0"
