"""Which pseudo-labels a network in training should learn next."""

import math

from torch import Tensor

from .labelling import UNUSED, Labelling
from .priors import share_bias

_VOTE_FLOOR = 0.05  # So that the network can overrule a cluster that has taken another's name.


def surest_labels(labelling: Labelling, logits: Tensor, share: float, even_out: bool) -> Tensor:
    """[M] class ids by the vote and the network's own `logits` [M, C], for the surest `share` of each class.

    The others are `UNUSED`. A network confirms any label that it has learnt, so only those rows can still be mended.
    """
    bias = share_bias(logits, 0) if even_out else 0
    sureness, labels = (logits + bias + (labelling.posterior + _VOTE_FLOOR).log()).log_softmax(1).max(1)
    labels = labels.where(~labelling.unknown, labelling.hard_labels())
    if labelling.witness:
        rows, taught = labelling.witness.rows, labelling.witness.taught
        labels[rows[taught >= 0]], sureness[rows[taught >= 0]] = taught[taught >= 0], math.inf
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        ranked = members[sureness[members].argsort(descending=True, stable=True)]
        labels[ranked[math.ceil(share * len(ranked)) :]] = UNUSED
    return labels
