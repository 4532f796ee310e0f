"""FairEM: pseudo-labels for the target, then an affine head, both from frozen features. Arrays in, arrays out.

Everything is deterministic and leaves the global random state alone.
"""

from .coverage import ENOUGH_COVERAGE
from .curriculum import surest_labels
from .earlier import Earlier
from .estimator import FairEM
from .geometry import ramp
from .head import centred, fit_probe
from .labelling import UNUSED, Labelling, Witness
from .member import Encoded
from .priors import sharpness_for
from .pseudo_labels import voting_rows
from .sampling import balanced_rows, sample_rows, sample_with
from .settings import FairEMSettings
from .sources import GUESSED, TAUGHT, balanced_in_domains
from .sufficiency import enough_rows, first_rows
from .summary import Summary

__all__ = [
    "ENOUGH_COVERAGE",
    "GUESSED",
    "TAUGHT",
    "UNUSED",
    "Earlier",
    "Encoded",
    "FairEM",
    "FairEMSettings",
    "Labelling",
    "Summary",
    "Witness",
    "balanced_in_domains",
    "balanced_rows",
    "centred",
    "enough_rows",
    "first_rows",
    "fit_probe",
    "ramp",
    "sample_rows",
    "sample_with",
    "sharpness_for",
    "surest_labels",
    "voting_rows",
]
