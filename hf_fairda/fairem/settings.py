"""FairEM's settings, declared once for the estimator and the method."""

from dataclasses import dataclass

from hf_fairda.errors import FairDAError

_DIRECTIONS_PER_CLASS = 1.5


@dataclass(eq=False, repr=False, kw_only=True)
class FairEMSettings:
    """One set of values serves every dataset. `FairEM` describes them."""

    rounds: int = 8
    dimensions: int = 256
    max_rows: int = 25_000
    shrinkage: float = 0.5
    source_share: float = 0.45
    zero_shot_weight: float = 1.0
    density_start: bool = True
    discount_drift: bool = True
    adapt_shares: bool = True
    lift_doubtful: bool = True
    mute_absent: bool = False
    shift_test: bool = True

    def check(self) -> None:
        """Refuse a setting that is out of its range."""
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
        """Count the principal directions to keep: the class centres alone span one per class."""
        return max(self.dimensions, int(_DIRECTIONS_PER_CLASS * num_classes))
