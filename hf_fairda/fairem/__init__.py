"""FairEM: pseudo-labels for the target, then an affine head, both from frozen features. Arrays in, arrays out.

Everything is deterministic and leaves the global random state alone.
"""

from .coverage import ENOUGH_COVERAGE
from .estimator import FairEM
from .head import centred, fit_probe
from .member import Encoded
from .pseudo_labels import Labelling
from .sampling import balanced_rows, sample_rows
from .settings import FairEMSettings

__all__ = [
    "ENOUGH_COVERAGE",
    "Encoded",
    "FairEM",
    "FairEMSettings",
    "Labelling",
    "balanced_rows",
    "centred",
    "fit_probe",
    "sample_rows",
]
