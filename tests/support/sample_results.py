"""A made-up run of any size, and a tiny export, for the tests of what is reported and uploaded."""

import numpy as np

from hf_fairda.evaluation.scores import score_predictions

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
    import torch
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
