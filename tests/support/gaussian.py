"""Made-up features of a source and a shifted target."""

import torch


class World:
    """Gaussian classes; the target is moved, partly towards class 0, and each of its classes drifts."""

    def __init__(self, seed, classes=8, width=48, gap=1.0, spread=0.6):
        self.generator = torch.Generator().manual_seed(seed)
        self.source_means = self.noise(classes, width) * spread + 1
        moved = 0.7 * (self.source_means[0] - 1) + 0.6 * self.noise(width) + 0.25 * self.noise(classes, width)
        self.target_means = self.source_means + gap * moved

    def noise(self, *shape):
        return torch.randn(*shape, generator=self.generator)

    def draw(self, means, counts):
        labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        return means[labels] + self.noise(len(labels), means.shape[1]), labels

    def source(self, counts):
        return self.draw(self.source_means, counts)

    def target(self, counts):
        return self.draw(self.target_means, counts)
