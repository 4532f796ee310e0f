"""Fair, imbalance-aware unsupervised domain adaptation for the Hugging Face ecosystem."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_fairda.models.export.registration import register_when_needed

if TYPE_CHECKING:
    from hf_fairda.config.arguments import FairDAArguments
    from hf_fairda.data.domains import drop_unreadable
    from hf_fairda.data.imbalance import make_imbalanced
    from hf_fairda.data.load import load_domain
    from hf_fairda.errors import FairDAError
    from hf_fairda.fairem import FairEM
    from hf_fairda.features.embed import embed
    from hf_fairda.methods.base import Batch, Method, Task
    from hf_fairda.models.classifier import load_model
    from hf_fairda.runs.adapt import adapt
    from hf_fairda.runs.prediction import pipeline
    from hf_fairda.runs.trainer import FairDATrainer
    from hf_fairda.training.teacher import add_pseudo_labels

__version__ = "0.2.0"
__all__ = [
    "WORST_N",
    "Batch",
    "FairDAArguments",
    "FairDAError",
    "FairDATrainer",
    "FairEM",
    "Method",
    "Task",
    "adapt",
    "add_pseudo_labels",
    "drop_unreadable",
    "embed",
    "load_domain",
    "load_model",
    "make_imbalanced",
    "pipeline",
]

#: The folder of the worst-N metric, for `evaluate.load`.
WORST_N = str(Path(__file__).parent / "metrics" / "worst_n")

_HOMES = {
    "Batch": "methods.base",
    "FairDAArguments": "config.arguments",
    "FairDAError": "errors",
    "FairDATrainer": "runs.trainer",
    "FairEM": "fairem",
    "Method": "methods.base",
    "Task": "methods.base",
    "adapt": "runs.adapt",
    "add_pseudo_labels": "training.teacher",
    "drop_unreadable": "data.domains",
    "embed": "features.embed",
    "load_domain": "data.load",
    "load_model": "models.classifier",
    "make_imbalanced": "data.imbalance",
    "pipeline": "runs.prediction",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_when_needed()
