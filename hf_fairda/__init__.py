"""Fair, imbalance-aware unsupervised domain adaptation for the Hugging Face ecosystem."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_fairda.auto_classes import register_when_needed

if TYPE_CHECKING:
    from hf_fairda.arguments import FairDAArguments
    from hf_fairda.data.domains import drop_unreadable
    from hf_fairda.data.imbalance import make_imbalanced
    from hf_fairda.data.load import load_domain
    from hf_fairda.errors import FairDAError
    from hf_fairda.methods.base import Batch, Method, Task
    from hf_fairda.models.classifier import load_model
    from hf_fairda.training.teacher import add_pseudo_labels
    from hf_fairda.training.trainer import FairDATrainer

__version__ = "0.1.0"
__all__ = [
    "WORST_N",
    "Batch",
    "FairDAArguments",
    "FairDAError",
    "FairDATrainer",
    "Method",
    "Task",
    "add_pseudo_labels",
    "drop_unreadable",
    "load_domain",
    "load_model",
    "make_imbalanced",
]

WORST_N = str(Path(__file__).parent / "metrics" / "worst_n")

_HOMES = {
    "Batch": "methods.base",
    "FairDAArguments": "arguments",
    "FairDAError": "errors",
    "FairDATrainer": "training.trainer",
    "Method": "methods.base",
    "Task": "methods.base",
    "add_pseudo_labels": "training.teacher",
    "drop_unreadable": "data.domains",
    "load_domain": "data.load",
    "load_model": "models.classifier",
    "make_imbalanced": "data.imbalance",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_when_needed()
