"""What `--backbone`, `--teacher` and `--class_prompts` come to: the model to export, and who labels the target."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xxhash import xxh3_64_hexdigest

from hf_fairda.config.arguments import AUTO, FairDAArguments, RunArguments
from hf_fairda.data.prompts import class_prompts
from hf_fairda.evaluation.judge import Basis
from hf_fairda.evaluation.results import RunDescription
from hf_fairda.fairem import FairEM
from hf_fairda.methods.base import Method
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.runs.again import recalled_committee
from hf_fairda.runtime.fast_paths import switched_on
from hf_fairda.training.committee import THOROUGH, Committee, Loader
from hf_fairda.training.data import TrainingData
from hf_fairda.training.memory import as_memory


@dataclass
class Encoders:
    """The model with a new head, the committee whose data has any teachers' labels, and what the results say."""

    model: ImageClassifier
    committee: Committee
    about: RunDescription
    notes: list[str] = field(default_factory=list)


def loaders(run: RunArguments, args: FairDAArguments, class_names: list[str] | None) -> tuple[Loader, Loader]:
    """One for the encoders that only teach, and one for the model to export."""
    geometry = {"image_size": run.image_size, "crop_pct": run.crop_pct, "squash": run.squash}
    options = {name: value for name, value in geometry.items() if value is not None and value is not False}
    plain = Loader(class_names, args.hub_token, goes_first=args.local_process_index == 0)
    return plain, replace(plain, options=options | {"freeze_backbone": run.freeze_backbone})


def choose_encoders(
    run: RunArguments,
    args: FairDAArguments,
    method: Method,
    data: TrainingData,
    class_names: list[str],
    export: ImageClassifier | None = None,
    announces: bool = False,
) -> Encoders:
    """`export` is the model to adapt again, in a run without a source."""
    prompts, described = class_prompts(class_names, run.class_prompts), run.class_prompts is not None
    plain, exportable = loaders(run, args, class_names)
    committee = Committee(
        data, prompts, method.labeller() or FairEM(), args.runtime, bool(args.disable_tqdm), announces
    )
    if export:
        notes: list[str] = []
        committee, others = recalled_committee(export, committee, plain, notes)
        model = export.with_new_head(class_names)
        encoders = Encoders(model, committee, {"teacher": []}, notes)
        return _consult(encoders, [model, *others.values()] if others else [], others)

    takes_steps = not run.freeze_backbone or args.max_steps > 0 or args.num_train_epochs
    if method.labeller() and not takes_steps and switched_on():
        committee.source_rows = committee.trial_rows
    backbone = (method.usual_backbone or AUTO) if run.backbone == AUTO else run.backbone
    asked = run.teacher or []
    named = [] if backbone == AUTO else [exportable.named(backbone)]
    teachers = [plain.named(name) for name in asked if name != AUTO]
    about: RunDescription = {"teacher": [teacher.name for teacher in teachers] + [AUTO] * (AUTO in asked)}
    chosen: dict[str, ImageClassifier] = {}
    if AUTO in (backbone, *asked):
        chosen, about["auto"] = committee.choose((plain if named else exportable).candidate, described)
    model = [*named, *chosen.values()][0]

    if AUTO in asked or (not asked and method.labeller() and data.teaching is None):
        teachers += chosen.values()
    if described:
        teachers = teachers or [*chosen.values()] or [model]
        teachers += [] if any(teacher.backbone.text for teacher in teachers) else [plain.candidate(THOROUGH)]
    if not teachers and data.teaching:
        about["teacher"] = ["a pseudo_label column"]
    return _consult(Encoders(model, committee, about), teachers, chosen)


def _consult(encoders: Encoders, teachers: Sequence[ImageClassifier], chosen: dict[str, ImageClassifier]) -> Encoders:
    """Have the teachers label the target, or else the `chosen` encoders judge it. The model remembers the latter."""
    model, committee, data = encoders.model, encoders.committee, encoders.committee.data
    # `auto` has spoken for its own. A backbone that is fine-tuned spends its time on steps.
    unannounced = [one for one in (*[model] * model.frozen, *teachers) if one not in chosen.values() or data.earlier]
    committee.announce([one.backbone for one in unannounced])
    if first := committee.source_rows:
        committee.settle_source_rows([one.backbone for one in teachers or [model]], model.backbone)
        if committee.source_rows:
            encoders.notes.append(
                f"Source: The fit uses {committee.source_rows:,} of the images, since more would hardly change a "
                "prediction. FAIRDA_FAST_PATHS=0 uses all."
            )
        if (committee.source_rows or int(data.source_counts.sum())) > first:
            committee.announce([one.backbone for one in (model, *teachers)], ", as more of the source is needed")
    if judges := [one.backbone for one in teachers or chosen.values()]:
        labelling = committee.label(judges)
        data = replace(data, judgement=(labelling, Basis.ENCODERS if chosen or len(judges) > 1 else Basis.BACKBONE))
        others = {name: one.backbone for name, one in chosen.items() if one is not model and one.backbone in judges}
        model.memory = as_memory({name: committee.summary(backbone, labelling) for name, backbone in others.items()})
    if teachers:
        identity = json.dumps([sorted(backbone.weights_digest() for backbone in judges), committee.prompts])
        data = replace(data, teaching=labelling, teachers=xxh3_64_hexdigest(identity.encode()))
        encoders.about["labelled_by"] = [teacher.name for teacher in teachers]
    return replace(encoders, committee=committee.about(data, only=model.backbone))
