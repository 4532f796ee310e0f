"""Classifies many images in int8, and again exactly wherever the rounding could have changed the class."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from tqdm.auto import tqdm

from hf_fairda.features.encoder import Encoder, encode, test_view
from hf_fairda.features.rows import DomainImages

_FEWEST_IMAGES = 128  # Fewer would not repay the preparation and the check.
_EXAMPLES, _CHECKED = 4, 16
_SAFE_ERRORS = 4.0  # A lead of this many typical errors stands.
_MOST_DOUBTFUL = 0.3  # Beyond this share, doing those images twice costs more than int8 saves.


class CheckedClassifier:
    """`classify` turns features into logits. Rows go by their hash, so any run of them is a random sample."""

    def __init__(self, exact: Encoder, classify: Callable[[Tensor], Tensor]) -> None:
        self.exact, self.classify = exact, classify
        self._twins: list[Encoder | None] = []

    def _rough_for(self, images: DomainImages) -> Encoder | None:
        if len(images) < _FEWEST_IMAGES:
            return None
        if not self._twins:
            examples = [test_view(images, row, self.exact.preprocessing) for row in range(len(images))[-_EXAMPLES:]]
            self._twins.append(self.exact.in_int8(torch.stack(examples)))
        return self._twins[0]

    def logits(self, images: DomainImages, bar: tqdm) -> Tensor:
        """[N, C]. The rounding's effect is measured on a sample, and again on each image that is done twice."""
        if (rough := self._rough_for(images)) is None:
            return self._logits(self.exact, images, range(len(images)), bar)
        checked, rest = range(_CHECKED), range(_CHECKED, len(images))
        logits = self._logits(self.exact, images, checked, bar)
        errors = _errors_in_lead(self._logits(rough, images, checked), logits)
        pays = _is_doubtful(logits, errors).float().mean() <= _MOST_DOUBTFUL
        logits = torch.cat([logits, self._logits(rough if pays else self.exact, images, rest, bar)])
        is_rough = (torch.arange(len(images)) >= _CHECKED) & pays
        while rows := (is_rough & _is_doubtful(logits, errors)).nonzero()[:, 0].tolist():
            exact = self._logits(self.exact, images, rows)
            errors = torch.cat([errors, _errors_in_lead(logits[rows], exact)])
            logits[rows], is_rough[rows] = exact, False
        return logits

    def _logits(self, encoder: Encoder, images: DomainImages, rows: Sequence[int], bar: tqdm | None = None) -> Tensor:
        parts = []
        for features in encode(encoder, images, rows, quiet=True):
            parts.append(self.classify(features))
            if bar is not None:
                bar.update(len(features))
        return torch.cat(parts)


def _errors_in_lead(rough: Tensor, exact: Tensor) -> Tensor:
    """[N]: how far the gap between each row's two best classes is off."""
    return (rough - exact).gather(1, exact.topk(2).indices).diff()[:, 0]


def _is_doubtful(logits: Tensor, errors: Tensor) -> Tensor:
    best, second = logits.topk(2).values.T
    return best - second <= _SAFE_ERRORS * errors.square().mean().sqrt()
