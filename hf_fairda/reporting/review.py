"""What the report's labelling section is made of."""

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from hf_fairda.data.labels import UNKNOWN, unknown_id
from hf_fairda.data.readers.columns import REVIEW_COLUMNS
from hf_fairda.evaluation.evidence import Evidence
from hf_fairda.evaluation.prediction_file import FORMULA
from hf_fairda.evaluation.results import Results

_ALL_OFFERED, _LIKELIEST_OFFERED = 20, 9


def review_values(results: Results, evidence: Evidence) -> dict[str, Any]:
    """The page's one script, the digest that lets only it run, and the task that it reads."""
    script = files("hf_fairda.reporting").joinpath("templates/review.js").read_text(encoding="utf-8")
    names, unknown = results["class_names"], unknown_id(results["class_names"])
    known = [index for index in range(len(names)) if index != unknown]

    def offered(row: int) -> list[int]:
        """Few classes all keep their keys from image to image."""
        if len(known) <= _ALL_OFFERED:
            return known
        return [known[at] for at in evidence.target.logits[row, known].topk(_LIKELIEST_OFFERED).indices.tolist()]

    images = [
        {"path": entry["path"], "suggestion": entry["prediction"], "offered": offered(row)}
        for entry, row in zip(results.get("review", []), evidence.review, strict=False)
    ]
    # All local pages may share one storage, so the key tells this review from any other.
    shown = json.dumps([names, [evidence.target.images.digests[row] for row in evidence.review]])
    task = {
        "key": f"hf-fairda {hashlib.sha256(shown.encode()).hexdigest()}",
        "classes": names,
        "unknown": UNKNOWN if unknown is None else names[unknown],
        "images": images,
        "columns": REVIEW_COLUMNS,
        "formula": FORMULA.pattern,
    }
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"task": task, "script": Markup(script), "script_digest": digest}
