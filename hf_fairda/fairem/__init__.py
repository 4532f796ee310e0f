"""FairEM's numerical core."""

from .head import fit_head, fit_probe
from .labels import pseudo_label
from .settings import FairEMSettings

__all__ = ["FairEMSettings", "fit_head", "fit_probe", "pseudo_label"]
