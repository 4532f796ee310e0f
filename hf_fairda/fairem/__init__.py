"""FairEM's numerical core: pseudo-labels for the target, then an affine head, both from frozen features.

`pseudo_label` and `fit_head` describe the steps. Everything is deterministic and leaves the global random state alone.
"""

from .head import fit_head, fit_probe
from .labels import pseudo_label
from .sampling import balanced_rows
from .settings import FairEMSettings

__all__ = ["FairEMSettings", "balanced_rows", "fit_head", "fit_probe", "pseudo_label"]
