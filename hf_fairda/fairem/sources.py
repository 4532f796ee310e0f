"""Labelled rows from several domains. Each row has its source's number, or one of the negative marks below."""

from typing import NamedTuple

import torch
from torch import Tensor

from .geometry import balanced_weights, class_means, one_hot
from .sampling import balanced_rows

#: A row of the target with a label from the user, and one whose label is a guess.
TAUGHT, GUESSED = -1, -2
_COMPARABLE = 0.3  # Of the best source's weight: from there on, a source keeps all its rows.


class SourceRows(NamedTuple):
    """Some of the labelled `rows`, with their class ids and domains."""

    rows: Tensor
    labels: Tensor
    domains: Tensor

    @classmethod
    def every(cls, labels: Tensor, domains: Tensor | None) -> "SourceRows":
        """All the rows, by default of one source."""
        return cls(torch.arange(len(labels)), labels, torch.zeros_like(labels) if domains is None else domains)

    def where(self, chosen: Tensor) -> "SourceRows":
        return SourceRows(*(values[chosen] for values in self))

    def seen_from(self, domain: int) -> "SourceRows":
        """That domain's rows, and the others' for the classes that it lacks."""
        own = self.domains == domain
        return self.where(own | ~torch.isin(self.labels, self.labels[own]))


def leading_domains(domains: Tensor) -> list[int]:
    """The sources. Without any, the guesses stand in for one."""
    return [domain for domain in domains.unique().tolist() if domain >= 0] or [int(domains.min())]


def balanced_in_domains(labels: Tensor, domains: Tensor, limit: int) -> Tensor:
    """`balanced_rows` with each domain's classes apart. Rows of the target come on top of the limit."""
    from_sources = (domains >= 0).nonzero()[:, 0]
    groups = (labels + (labels.max() + 1) * domains)[from_sources]
    return torch.cat([from_sources[balanced_rows(groups, limit)], (domains < 0).nonzero()[:, 0]]).sort().values


def shift_between(rows: Tensor, labels: Tensor, onto: Tensor, onto_labels: Tensor) -> Tensor:
    """[D]: what moves the rows' class means onto the others', on average. Without a shared class it is 0."""
    classes = int(torch.cat([labels, onto_labels]).max()) + 1
    first, second = one_hot(labels, classes), one_hot(onto_labels, classes)
    shared = (first.any(0) & second.any(0)).float()
    return shared @ (class_means(onto, second) - class_means(rows, first)) / shared.sum().clamp(min=1)


def shifts_to(domain: int, features: Tensor, source: SourceRows, target_mean: Tensor | None = None) -> Tensor:
    """For each domain's number, its shift onto `domain`. The target's rows move only where its mean is given."""
    present = source.domains.unique().tolist()
    shifts = torch.zeros(max(*present, 0) + 1 - GUESSED, features.shape[1])  # Negative marks count from the end.
    if len(present) > 1 and domain >= 0:
        own = source.where(source.domains == domain)
        onto = features[own.rows]
        for other in (other for other in present if other >= 0 and other != domain):
            theirs = source.where(source.domains == other)
            shifts[other] = shift_between(features[theirs.rows], theirs.labels, onto, own.labels)
        if target_mean is not None:
            shifts[GUESSED:] = balanced_weights(own.labels) @ onto - target_mean
    return shifts


def rows_to_learn(labels: Tensor, domains: Tensor, weights: Tensor, overruled: Tensor) -> Tensor:
    """Thin the sources whose weights [S] are far below the best one's, and drop the sources' `overruled` [C] classes.

    A class that the best source lacks keeps all its rows.
    """
    kept = torch.ones(len(labels), dtype=torch.bool)
    plentiful = torch.isin(labels, labels[domains == weights.argmax()])
    for domain, share in enumerate((weights / weights.max() / _COMPARABLE).clamp(max=1).square().tolist()):
        rows = (plentiful & (domains == domain)).nonzero()[:, 0]
        kept[rows] = False
        kept[rows[balanced_rows(labels[rows], round(share * len(rows)))]] = True
    return (kept & ~(overruled[labels] & (domains != TAUGHT))).nonzero()[:, 0]
