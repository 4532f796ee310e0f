"""Backbones, classifiers, cached features and exports."""
