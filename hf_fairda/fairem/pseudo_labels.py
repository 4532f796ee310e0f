"""Pseudo-labels for the target."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .centres import CentreModel
from .geometry import balanced_weights, principal_directions
from .priors import NameEvidence, share_bias, softmax
from .sampling import CHUNK_ROWS, balanced_rows, sample_rows
from .settings import FairEMSettings

_PRIOR_STRENGTH = 0.7
_FINAL_PRIOR_STRENGTH = 0.5
_FINAL_SHARPNESS = 0.35
_CERTAIN = 1e3


@torch.no_grad()
def pseudo_label(
    source: Sequence[Tensor],
    source_labels: Tensor,
    target: Sequence[Tensor],
    num_classes: int,
    settings: FairEMSettings,
    zero_shot: Tensor | None = None,
    taught: Tensor | None = None,
) -> Tensor:
    """The target's [N, C] class posterior. `FairEM.label_target` describes the arguments.

    1. L2-normalise each part and join the parts. Centre both domains on the mean of the source's class means, and
       project them on the top principal directions.
    2. Start from the source's class centres, whitened by its within-class covariance. The shift between the
       domains is half the target's mean under inverse-density weights (`density_start`).
    3. Repeat `rounds` times:
       - Score each shifted, whitened row by its cosine to each centre, a class-balanced ridge regression on the source
         (`source_vote`), and the evidence of the class names where they prove meaningful. A taught row keeps its class.
       - Add a bias that evens out nearly even class shares and, after the first round, uses uneven ones as a prior
         (`adapt_shares`).
       - Move each centre to its target rows, anchored to the source's centre.
       - Whiten with the within-class covariance of both domains, plus that of the centres' drift from source to
         target (`discount_drift`), shrunk towards the identity (`shrinkage`).
    4. Score once more, softly and with a weaker prior, so that the class-balanced head can give doubtful rows to the
       rarer class.

    Beyond `max_rows` rows a domain, steps 1 to 3 estimate from a sample; step 4 scores every target row.
    """
    known, labels = source_labels.unique(return_inverse=True)
    kept, sample = balanced_rows(labels, settings.max_rows), sample_rows(len(target[0]), settings.max_rows)
    labels, source_rows, target_rows = labels[kept], _join(source, kept), _join(target, sample)
    origin = balanced_weights(labels) @ source_rows
    basis = principal_directions(source_rows, labels, target_rows, settings.directions(len(known)))
    source_rows, target_rows = source_rows.sub_(origin) @ basis, target_rows.sub_(origin) @ basis

    model = CentreModel(source_rows, labels, target_rows, settings)
    names = None if zero_shot is None else NameEvidence(zero_shot[sample][:, known], softmax(model.logits(target_rows)))

    def score(projected: Tensor, ids: Tensor) -> Tensor:
        logits = model.logits(projected)
        if names is not None and zero_shot is not None:
            logits += settings.zero_shot_weight * names(zero_shot[ids][:, known])
        if taught is not None:
            logits += _CERTAIN * (taught[ids, None] == known)
        return logits

    def bias(logits: Tensor, prior_strength: float) -> Tensor:
        return share_bias(logits, prior_strength) if settings.adapt_shares else torch.zeros(len(known))

    for step in range(settings.rounds):
        logits = score(target_rows, sample)
        # The first counts are too rough for a prior: a class that they miss would never come back.
        model.update(target_rows, softmax(logits + bias(logits, _PRIOR_STRENGTH if step else 0)))

    final_bias = bias(_FINAL_SHARPNESS * score(target_rows, sample), _FINAL_PRIOR_STRENGTH)
    posterior = torch.zeros(len(target[0]), num_classes)
    for ids in torch.arange(len(posterior)).split(CHUNK_ROWS):
        logits = score((_join(target, ids) - origin) @ basis, ids)
        posterior[ids[:, None], known] = softmax(_FINAL_SHARPNESS * logits + final_bias)
    return posterior


def _join(parts: Sequence[Tensor], ids: Tensor) -> Tensor:
    """The chosen rows with every part at unit length, filled in chunks to spare a second copy."""
    joined = torch.empty(len(ids), sum(part.shape[1] for part in parts))
    for chunk, out in zip(ids.split(CHUNK_ROWS), joined.split(CHUNK_ROWS), strict=True):
        torch.cat([F.normalize(part[chunk]) for part in parts], 1, out=out)
    return joined
