"""FairEM: pseudo-labels for the target, then an affine head, both from frozen features. Arrays in, arrays out.

Everything is deterministic and leaves the global random state alone.
"""

from .coverage import coverage
from .estimator import FairEM
from .head import fit_probe
from .sampling import balanced_rows
from .settings import FairEMSettings

__all__ = ["FairEM", "FairEMSettings", "balanced_rows", "coverage", "fit_probe"]
