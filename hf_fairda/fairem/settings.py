"""FairEM's constants and switches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FairEMSettings:
    rounds: int = 12
    dimensions: int = 128
    source_share: float = 0.3
    max_rows: int = 20_000
