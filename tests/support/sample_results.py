"""A made-up run of any size, and a tiny export, for the tests of what is reported and uploaded."""

from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

from hf_fairda.evaluation.evidence import Predicted
from hf_fairda.evaluation.scores import score_predictions
from hf_fairda.fairem import Labelling, Witness

LOG = [{"step": step, "loss": 2 / step, "loss_domain": 0.7, "learning_rate": 0.1} for step in range(1, 2001)]

HOSTILE_NAMES = [
    "<script>document.title='ran'</script>",
    "a|b",
    "$x$ and $$y$$",
    "=1+1",
    "[link](https://example.invalid) *bold* `code`",
    '"><img src=x onerror=alert(1)> {{ 7 * 7 }}',
    "猫 & café",
]


def save_tiny_classifier(folder, names):
    """A stock transformers export that always predicts the last class."""
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    sizes = {"image_size": 8, "patch_size": 4, "hidden_size": 8, "intermediate_size": 8}
    model = ViTForImageClassification(
        ViTConfig(**sizes, num_hidden_layers=1, num_attention_heads=1, id2label=dict(enumerate(names)))
    )
    with torch.no_grad():
        model.classifier.weight.zero_()
        model.classifier.bias.copy_(torch.arange(len(names)))
    model.save_pretrained(folder)
    ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)


def sample_outputs(num_classes, rows):
    """Labels and logits of a classifier that is better on later classes."""
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % num_classes
    logits = rng.standard_normal((rows, num_classes), dtype=np.float32)
    logits[np.arange(rows), labels] += np.linspace(0.3, 5, num_classes)[labels]
    return labels, logits


def sample_results(names=("ant", "bee", "cat", "dog", "eel", "fox", "gnu"), *, labelled=True, rows=None, **run):
    """Results with every optional part. Whatever may hold a local path holds `/home/private`."""
    names, rows = list(names), rows or 20 * len(names)
    labels, logits = sample_outputs(len(names), rows)
    estimates = {
        "verdict": "doubtful",
        "reasons": [f"The worst class may be {names[0]}.", "Label the images in review.csv."],
        "accuracy": {"value": 0.6, "low": 0.45, "high": 0.7},
        "worst_fifth": 0.2,
        "unknown_share": 0.1,
        "note": "Estimated from the predictions alone.",
        "classes": [
            {
                "class": name,
                "risk": 0.9 * (1 - index / len(names)),
                "likely_confusion": names[index - 1] if index % 3 != 2 else None,
                "target_share": 1 / len(names),
            }
            for index, name in enumerate(names)
        ],
    }
    weaker = np.where(np.arange(rows) % 11 == 0, 0, logits.argmax(1))
    return {
        "format_version": 1,
        **(score_predictions(logits.argmax(1), labels, names, None) if labelled else {}),
        "class_names": names,
        "run": {
            "method": "cdan+vill",
            "method_args": {"alpha": 5.0},
            "citations": ["Conditional Adversarial Domain Adaptation. Long et al., 2018."],
            "backbone": "timm/resnet50.tv_in1k",
            "base_model": "timm/resnet50.tv_in1k",
            "freeze_backbone": True,
            "teacher": [],
            "source": "office-home:Clipart",
            "target": "office-home:Product",
            "eval_data": "office-home:Product",
            "source_images": rows,
            "target_images": rows,
            "imbalance_ratio": None,
            "tail": "natural",
            "seed": 42,
            "steps": 1000,
            "checkpoint_selection": "last",
            "selected_step": 1000,
            "export": "transformers",
            "version": "0.1.0",
            **run,
        },
        "source_shares": dict(zip(names, np.random.default_rng(0).dirichlet([2] * len(names)).tolist(), strict=True)),
        "estimates": estimates,
        "review": [{"path": f"/home/private/{name}.jpg", "prediction": name, "confidence": 0.4} for name in names[:24]],
        "baseline": {**(score_predictions(weaker, labels, names, None) if labelled else {}), "estimates": estimates},
        "unreadable": {"target": ["/home/private/broken.jpg"]},
        "duplicates": [["/home/private/a.jpg", "/home/private/b.jpg"]],
        "notes": ["/home/private/notes.txt is not an image."],
    }


def noise(seed):
    """The image that compresses worst."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (180, 180, 3), dtype=np.uint8))


class Pictures:
    """Stands for a domain's images. Its first rows are the ones that the results list for review."""

    def __init__(self, results, opened):
        self.digests, self.open = list(range(results["run"]["target_images"])), lambda row, _: opened(row)
        self.paths = [row["path"] for row in results.get("review", [])] + ["other.jpg"] * len(self)
        self.path = self.paths.__getitem__

    def __len__(self):
        return len(self.digests)


def evidence_for(results, open_eval_image=noise, open_review_image=noise, eval_features=None, log_history=LOG):
    labels, logits = map(torch.from_numpy, sample_outputs(len(results["class_names"]), results["run"]["target_images"]))
    features = logits if eval_features is None else torch.from_numpy(eval_features)
    scored, rows = labels.numpy() if "accuracy" in results else None, torch.arange(len(labels))
    witness = Witness(rows, logits, torch.ones(len(rows)), torch.full_like(rows, -1), logits[:, :8])
    labelling = Labelling.given(labels, logits.shape[1])._replace(unknown=rows % 10 == 9, witness=witness)
    return SimpleNamespace(
        class_names=results["class_names"],
        source_features=logits + 1,
        source_labels=labels,
        target=Predicted(Pictures(results, open_review_image), logits, logits),
        evaluation=Predicted(Pictures(results, open_eval_image), features, logits, scored),
        judge=SimpleNamespace(labelling=labelling),
        review=list(range(len(results.get("review", [])))),
        log_history=log_history,
    )
