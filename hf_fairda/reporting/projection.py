"""Exact t-SNE for a few hundred points. It ends sooner than scikit-learn's has been imported and started."""

import numpy as np

_PERPLEXITY = 20
_STEPS, _EXAGGERATED_STEPS = 260, 70


def project(features: np.ndarray) -> np.ndarray:
    """A place in the unit square for each row, such that rows with a high cosine similarity lie together."""
    rows = np.nan_to_num(features.astype(np.float32), posinf=0, neginf=0)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    affinities = _affinities(1 - rows @ rows.T)

    points = np.random.default_rng(0).normal(0, 1e-2, (len(rows), 2)).astype(np.float32)
    velocity = np.zeros_like(points)
    for step in range(_STEPS):
        # 1 + |a - b|^2 for every pair, as one matrix product.
        squares, ones = (points**2).sum(axis=1, keepdims=True), np.ones((len(points), 1), np.float32)
        closeness = 1 / (np.hstack([squares + 1, ones, -2 * points]) @ np.hstack([ones, squares, points]).T)
        np.fill_diagonal(closeness, 0)
        exaggeration = 4 if step < _EXAGGERATED_STEPS else 1
        forces = closeness * np.float32(-1 / (exaggeration * max(closeness.sum(), 1e-12)))
        forces += affinities
        forces *= closeness
        pull = forces @ np.hstack([points, ones])
        velocity = 0.8 * velocity + len(points) * (pull[:, :2] - pull[:, 2:] * points)
        points += velocity
    return (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-12)


def _affinities(distances: np.ndarray) -> np.ndarray:
    """Symmetric neighbour probabilities, each row's bandwidth bisected to the same perplexity."""
    np.fill_diagonal(distances, 1e4)
    distances -= distances.min(axis=1, keepdims=True)
    wanted_entropy = np.log(np.clip(len(distances) / 4, 2, _PERPLEXITY))
    log_sharpness = np.full((len(distances), 1), 6, np.float32)
    for halving in range(10):
        # The cap keeps the weights out of the denormal range, where arithmetic is many times slower.
        energy = np.minimum(distances * np.exp(log_sharpness), 30)
        weights = np.exp(-energy)
        total = weights.sum(axis=1, keepdims=True)
        entropy = np.log(total) + (weights * energy).sum(axis=1, keepdims=True) / total
        log_sharpness += np.sign(entropy - wanted_entropy).astype(np.float32) * (4 / 2**halving)
    neighbours = weights / total
    return (neighbours + neighbours.T) / (2 * len(distances))
