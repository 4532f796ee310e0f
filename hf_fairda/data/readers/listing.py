"""What every reader of a domain returns."""

from dataclasses import dataclass, field

from datasets import Dataset


@dataclass
class Listing:
    """Images, and each one's class as the input spells it (None where it has none)."""

    images: Dataset
    classes: list[str | None]
    problems: list[str] = field(default_factory=list)
    provenance: list[str] = field(default_factory=list)
