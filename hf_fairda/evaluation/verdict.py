"""The label-free `Estimates` of one classifier, and what they mean for someone who has to decide whether to ship."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from hf_fairda.errors import listed
from hf_fairda.evaluation.judge import Basis, Judge
from hf_fairda.evaluation.results import ClassEstimate, Estimates, Verdict

_NOTE = "Estimated without the target's own labels. Risk is the share of a class's images that are likely to be wrong."
_GOOD_LOW, _GOOD_WORST = 0.8, 0.75
_POOR_ACCURACY, _POOR_WORST = 0.65, 0.5
_SOME_UNKNOWN, _MANY_UNKNOWN = 0.02, 0.1
_STARVED_SHARE = 0.2  # Of an even share.
_NAMED_CLASSES = 3
_WEAK_TRANSFER = 0.6
_COSTS = {
    Basis.BACKBONE: "The evidence comes from one backbone, so the estimates are less sure than with --backbone auto.",
    Basis.FINE_TUNED: "The evidence comes partly from the fine-tuned backbone itself, so the estimates are much less "
    "sure. --teacher auto adds independent encoders.",
    Basis.HEAD_ALONE: "This export remembers nothing of its source, so nothing can check it, and the estimates are "
    "less sure than any others.",
}


def estimates_of(target_logits: Tensor, judge: Judge, names: Sequence[str]) -> Estimates:
    accuracy, labelling = judge.accuracy(target_logits), judge.labelling
    risks = judge.risks(target_logits, accuracy.value)
    classes: list[ClassEstimate] = [
        {
            "class": names[index],
            "risk": float(risks.risk[index]),
            "likely_confusion": names[risks.confused_with[index]],
            "target_share": float(risks.shares[index]),
        }
        for index in np.argsort(-risks.risk, kind="stable")
        if index != labelling.unknown_class or risks.shares[index]
    ]
    present = [entry for entry in classes if entry["target_share"]] or classes
    worst = present[: max(1, round(len(present) / 5))]
    worst_fifth = 1 - float(np.mean([entry["risk"] for entry in worst]))
    is_troubled = judge.is_blind or labelling.left_out.float().mean() >= _MANY_UNKNOWN
    verdict: Verdict = "doubtful"
    if accuracy.low >= _GOOD_LOW and worst_fifth >= _GOOD_WORST and not is_troubled:
        verdict = "good"
    elif accuracy.value < _POOR_ACCURACY or worst_fifth < _POOR_WORST:
        verdict = "poor"
    estimates: Estimates = {
        "verdict": verdict,
        "reasons": [
            f"The model seems right on about {accuracy.value:.0%} of the target ({accuracy.low:.0%} to "
            f"{accuracy.high:.0%}), and on about {worst_fifth:.0%} in the worst fifth of its classes: "
            f"{listed([entry['class'] for entry in worst], _NAMED_CLASSES)}."
        ],
        "accuracy": {"value": accuracy.value, "low": accuracy.low, "high": accuracy.high},
        "worst_fifth": worst_fifth,
        "unknown_share": float(labelling.unknown.float().mean()),
        "note": _NOTE,
        "classes": classes,
    }
    estimates["reasons"] += [*_findings(estimates, judge, names), _next_step(verdict)]
    return estimates


def _findings(estimates: Estimates, judge: Judge, names: Sequence[str]) -> Iterator[str]:
    labelling = judge.labelling
    if (share := estimates["unknown_share"]) >= _SOME_UNKNOWN:
        yield f"About {share:.0%} of the images seem to be of no source class. " + (
            "The model still gives each a known class, and the estimate leaves them out. Look at them in the report; "
            "--open_set true predicts them as unknown."
            if labelling.unknown_class is None
            else "The model predicts them as unknown. Look at them in the report."
        )
    starved = [one["class"] for one in estimates["classes"] if one["target_share"] * len(names) < _STARVED_SHARE]
    if judge.is_blind:
        yield "The target seems to have too few images or classes to judge the model by. Add more, of every class."
    elif starved:
        yield (
            f"Few or no images were found of {listed(starved, _NAMED_CLASSES)}. Either those are rare here, or the "
            "model misses them: if you know of some, label them."
        )
    if overruled := [name for name, flag in zip(names, labelling.overruled.tolist(), strict=True) if flag]:
        yield (
            f"Your labels show that {listed(overruled)} look like each other in the two domains, so the source's "
            "images of them were overruled. Check that both domains mean the same by those names."
        )
    if judge.frozen and not judge.is_blind and (transfer := max(labelling.transfers, default=1)) < _WEAK_TRANSFER:
        yield (
            f"The frozen features seem to be the limit: the source's classes foresee the target's clusters at only "
            f"{transfer:.2f} of 1. Fine-tune them with --freeze_backbone false, on a GPU if you have one."
        )
    if judge.basis in _COSTS:
        yield _COSTS[judge.basis]


def _next_step(verdict: Verdict) -> str:
    labelling = "label the images in review.csv, in the report or a spreadsheet, and adapt again with --target_labels."
    if verdict == "good":
        return f"Check a few predictions by eye before you ship. To improve it further, {labelling}"
    if verdict == "doubtful":
        return f"Whole classes may be mistaken for each other without a sign. Before you ship, {labelling}"
    return f"Do not ship this model as it is. First {labelling}"
