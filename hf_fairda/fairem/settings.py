"""FairEM's constants and switches."""

from dataclasses import dataclass

from ..errors import FairDAError


@dataclass(frozen=True)
class FairEMSettings:
    """One set of values serves every dataset. The switches exist to measure what each step is worth."""

    rounds: int = 8
    """EM rounds. With 0 the pseudo-labels come from the source's classes alone."""
    dimensions: int = 256
    """Principal directions kept, or 1.5 per class where that is more."""
    max_rows: int = 25_000
    """Rows of each domain that the estimates use. Every target row is still labelled."""
    shrinkage: float = 0.5
    """How far a covariance moves towards a multiple of the identity. 1 turns whitening off."""
    source_share: float = 0.45
    """The source's share of the head's loss."""
    zero_shot_weight: float = 1.0
    """Weight of CLIP's zero-shot evidence, where the class names prove meaningful."""

    density_start: bool = True
    """Start from a shift between the domains that weighs clusters, not rows, equally."""
    discount_drift: bool = True
    """Whiten away the directions in which class centres differ between the domains."""
    source_vote: bool = True
    """Add a ridge regression on the source to the class centres' scores."""
    adapt_shares: bool = True
    """Even out class shares that are nearly even, and treat clearly uneven ones as a prior."""
    soft_labels: bool = True
    """Fit the head to the posterior, not to its most likely class."""
    lift_doubtful: bool = True
    """Raise the bias of the classes whose target rows the head is least sure of."""
    mute_absent: bool = True
    """Where the target clearly lacks classes, stop those classes taking rows from the ones that it has."""
    shift_test: bool = True
    """Fall back on the source-only regression as the shift between the domains sinks into sampling noise."""

    def __post_init__(self) -> None:
        rules = {
            "rounds": (self.rounds >= 0, "0 or more"),
            "dimensions": (self.dimensions >= 1, "1 or more"),
            "max_rows": (self.max_rows >= 1, "1 or more"),
            "shrinkage": (0 < self.shrinkage <= 1, "above 0 and at most 1"),
            "source_share": (0 < self.source_share <= 1, "above 0 and at most 1"),
            "zero_shot_weight": (self.zero_shot_weight >= 0, "0 or more"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise FairDAError(f"FairEM's {name} must be {rule}, not {getattr(self, name)}.")

    def directions(self, num_classes: int) -> int:
        """How many principal directions to keep: the class centres alone span one per class."""
        return max(self.dimensions, 3 * num_classes // 2)
