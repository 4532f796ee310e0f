"""What `--backbone`, `--teacher` and `--class_prompts` come to: the model to export, and who labels the target."""

import json
from dataclasses import replace

from xxhash import xxh3_64_hexdigest

from hf_fairda.config.arguments import AUTO, FairDAArguments, RunArguments
from hf_fairda.data.prompts import class_prompts
from hf_fairda.evaluation.results import RunDescription
from hf_fairda.fairem import FairEM
from hf_fairda.methods.base import Method
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.training.committee import THOROUGH, Committee, Loader
from hf_fairda.training.data import TrainingData


def choose_encoders(
    run: RunArguments, args: FairDAArguments, method: Method, data: TrainingData, class_names: list[str]
) -> tuple[ImageClassifier, TrainingData, RunDescription]:
    """The model, the data with any teachers' labels, and what the results say of both."""
    prompts, described = class_prompts(class_names, run.class_prompts), run.class_prompts is not None
    geometry = {"image_size": run.image_size, "crop_pct": run.crop_pct, "squash": run.squash}
    options = {name: value for name, value in geometry.items() if value is not None and value is not False}
    plain = Loader(class_names, args.hub_token, goes_first=args.local_process_index == 0)
    exportable = replace(plain, options=options | {"freeze_backbone": run.freeze_backbone})
    committee = Committee(data, prompts, method.labeller() or FairEM(), args.runtime, bool(args.disable_tqdm))

    backbone = (method.usual_backbone or AUTO) if run.backbone == AUTO else run.backbone
    asked = run.teacher or []
    named = [] if backbone == AUTO else [exportable.named(backbone)]
    teachers = [plain.named(name) for name in asked if name != AUTO]
    about: RunDescription = {"teacher": [teacher.name for teacher in teachers] + [AUTO] * (AUTO in asked)}
    chosen: list[ImageClassifier] = []
    if AUTO in (backbone, *asked):
        chosen, about["auto"] = committee.choose((plain if named else exportable).candidate, described)
    model = (named or chosen)[0]

    if AUTO in asked or (not asked and method.labeller() and data.teaching is None):
        teachers += chosen
    if described:
        teachers = teachers or chosen or [model]
        teachers += [] if any(teacher.backbone.text for teacher in teachers) else [plain.candidate(THOROUGH)]
    if not teachers:
        return model, data, about | {"teacher": [] if data.teaching is None else ["a pseudo_label column"]}
    identity = json.dumps([sorted(teacher.backbone.weights_digest() for teacher in teachers), prompts])
    taught = replace(data, teaching=committee.label(teachers), teachers=xxh3_64_hexdigest(identity.encode()))
    return model, taught, about | {"labelled_by": [teacher.name for teacher in teachers]}
