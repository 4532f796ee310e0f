"""A run without a source: an export is adapted again, from its head and what it remembers."""

from dataclasses import replace

import torch
from sklearn.linear_model import Ridge
from torch import Tensor

from hf_fairda.config.arguments import FairDAArguments, RunArguments
from hf_fairda.errors import FairDAError
from hf_fairda.fairem import GUESSED, Earlier
from hf_fairda.features.encoder import logits_from
from hf_fairda.features.forecast import announce
from hf_fairda.features.store import FeatureStore
from hf_fairda.methods.base import Method
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.training.committee import QUICK, THOROUGH, Committee, Loader
from hf_fairda.training.data import TrainingData
from hf_fairda.training.memory import RELIABILITY, recall

_UNCHECKED_RELIABILITY = 0.75
_IMITATION_PENALTY = 1e-3  # Of the features' variance.


def check_without_source(run: RunArguments, args: FairDAArguments, method: Method) -> None:
    needing = {
        f"--method {method.full_name}": method.labeller() is None,
        "--freeze_backbone false": not run.freeze_backbone,
        "A run with steps": args.max_steps > 0 or bool(args.num_train_epochs),
        "--teacher": bool(run.teacher),
        "--class_prompts": run.class_prompts is not None,
        "--imbalance_ratio": run.imbalance_ratio is not None,
    }
    for option in (option for option, is_asked in needing.items() if is_asked):
        raise FairDAError(f"{option} needs --source. Without one, FairEM fits a new head to the frozen export.")


def recalled_committee(
    export: ImageClassifier, committee: Committee, loader: Loader, notes: list[str]
) -> tuple[Committee, dict[str, ImageClassifier]]:
    """Give the committee rows that stand in for the source, and load the other encoders that the export remembers."""
    data, store = committee.data, committee.store(export.backbone)
    if committee.announces:
        announce([(store, data.target)])
    target = store.cached(data.target)
    head = _affine_head(export, store, data)
    earlier = Earlier.among(len(committee.prompts), torch.arange(len(export.labels)), head, data.unknown_class)
    summary, others, recalled = recall(export), dict[str, ImageClassifier](), dict[str, Tensor]()
    labels = data.source_labels[:0]
    if summary and export.head.visual_prompts() is None:
        recalled[store.fingerprint], labels = summary.drawn()
        for candidate in (*QUICK, THOROUGH):
            if (theirs := recall(export, candidate.name)) and theirs.classes.equal(summary.classes):
                try:
                    others[candidate.name] = loader.candidate(candidate)
                except FairDAError as error:
                    notes.append(f"{candidate.name} helped to make this model, but is left out now. {error}")
                    continue
                recalled[committee.store(others[candidate.name].backbone).fingerprint] = theirs.drawn()[0]
    data = replace(
        data,
        source_labels=torch.cat([labels, data.source_labels]),
        source_domains=torch.cat([torch.zeros_like(labels), data.source_domains]),
        earlier=earlier,
        recalled=recalled,
        reliability=float(export.memory.get(RELIABILITY, 1)) if recalled else _UNCHECKED_RELIABILITY,
    )
    rows, guesses = earlier.guesses(target, labels, data.taught)
    return committee.about(data.with_images(data.target.select(rows), guesses, GUESSED)), others


def _affine_head(export: ImageClassifier, store: FeatureStore, data: TrainingData) -> tuple[Tensor, Tensor]:
    """The export's own, or else the one that comes nearest to it on the target and the remembered classes."""
    if head := export.head.affine():
        return head[0].detach().cpu(), head[1].detach().cpu()
    features, prompts = store.cached(data.target), export.head.visual_prompts()
    if (summary := recall(export)) and prompts is None:
        features = torch.cat([features, summary.drawn()[0]])
    logits = logits_from(export.head, features if prompts is None else store.fresh(data.target, prompts))
    fit = Ridge(_IMITATION_PENALTY * float(features.var(0, correction=0).sum()) * len(features) ** 0.5 + 1e-9)
    fit.fit(features.double(), logits.double())
    return torch.tensor(fit.coef_).float(), torch.tensor(fit.intercept_).float()
