"""A model's `memory`: a `Summary` of its own features, and one of each encoder that taught it."""

from collections.abc import Callable, Mapping

from torch import Tensor

from hf_fairda.data.labels import unknown_id
from hf_fairda.errors import FairDAError
from hf_fairda.fairem import Summary
from hf_fairda.hub import MEMORY
from hf_fairda.models.classifier import ImageClassifier

#: Stands for the model's own backbone, beside the other encoders' Hub ids.
OWN = "own"
#: The key of the estimated accuracy of the pseudo-labels that went into the summaries.
RELIABILITY = "reliability"


def as_memory(summaries: Mapping[str, Summary | None]) -> dict[str, Tensor]:
    return {
        f"{encoder}:{name}": tensor.contiguous()
        for encoder, summary in summaries.items()
        for name, tensor in (summary._asdict() if summary else {}).items()
    }


def recall(model: ImageClassifier, encoder: str = OWN) -> Summary | None:
    tensors = [model.memory[key] for name in Summary._fields if (key := f"{encoder}:{name}") in model.memory]
    if not tensors:
        return None
    summary = Summary(*tensors) if len(tensors) == len(Summary._fields) else None
    if (
        summary is None
        or summary.classes.max() >= len(model.labels)
        or (encoder == OWN and len(summary.shift) != model.backbone.dim)
    ):
        raise FairDAError(f"The {MEMORY} of {model.name} belongs to another model. Remove that file.")
    return summary


def tempering(model: ImageClassifier) -> Callable[[Tensor, Tensor], Tensor]:
    """From logits and their features to the logits to report: flatter for images unlike any that the model saw."""
    summary = recall(model)
    return summary.familiarity(unknown_id(model.labels)).tempered if summary else lambda logits, _: logits
