"""One whole run, from options to a fitted model and its writer."""

import sys
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from hf_fairda.config.options import build_arguments
from hf_fairda.data.classes import extended_classes
from hf_fairda.data.domains import Domains, prepare_domains
from hf_fairda.data.labels import class_key, labels_of, row_classes
from hf_fairda.data.load import describe_spec
from hf_fairda.errors import counted, listed, printable
from hf_fairda.evaluation.label_file import answered, read_lessons, taught_classes
from hf_fairda.evaluation.results import Findings, Results, RunDescription, SourceUse
from hf_fairda.evaluation.scores import check_worst_n
from hf_fairda.methods import build_method
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.runs.again import check_without_source
from hf_fairda.runs.encoders import choose_encoders, loaders
from hf_fairda.runs.folder import RunFolder, Start
from hf_fairda.runs.label_files import forgotten_rounds
from hf_fairda.runs.ownership import taught_beside
from hf_fairda.runs.settings import run_recipe
from hf_fairda.runs.writer import RunWriter
from hf_fairda.runtime.memory import return_freed_memory
from hf_fairda.runtime.processes import taking_turns
from hf_fairda.training.adaptation import Adaptation
from hf_fairda.training.data import TrainingData
from hf_fairda.training.findings import gather_evidence

_LISTED_CLASSES = 100


class Job:
    """`options` are from `resolve_options`. What can be checked without a model is checked before one is downloaded."""

    def __init__(self, options: dict[str, Any], quiet: bool = False) -> None:
        self.options, self.quiet = options, quiet
        self.run, self.args = build_arguments(options)
        self.method = build_method(self.run.method, self.run.method_args)
        if not self.run.sources:
            check_without_source(self.run, self.args, self.method)
        self._lessons = read_lessons(self.run.target_labels or ())
        self.folder = RunFolder(self.args.output_dir)
        self.folder.check(self.args.resume_from_checkpoint, self.args.overwrite_output_dir)

    def execute(self, write: Callable[[RunWriter, Path], Results] | None, domains: Domains | None = None) -> RunWriter:
        """Adapt, and deliver to the run's folder what `write` writes."""
        args, folder = self.args, self.folder
        with args.applied():
            domains = domains or self.read_domains()
            adaptation = self._set_up(domains)
            with folder.writing():
                start = folder.claim(adaptation.identity, args.resume_from_checkpoint, args.overwrite_output_dir)
                self._fit(adaptation, domains, start)
                recipe = run_recipe(self.options, self.run, adaptation.args, self.method)
                evidence = gather_evidence(adaptation, domains.evaluation)
                writer = RunWriter(adaptation.classifier, evidence, args.hub_model_id, recipe)
                if write:
                    return_freed_memory()
                    writer.results = folder.deliver(lambda draft: write(writer, draft))
        return writer

    @cached_property
    def _export(self) -> ImageClassifier | None:
        """The model to adapt again, in a run without a source."""
        return None if self.run.sources else loaders(self.run, self.args, None)[1].named(self.run.backbone)

    def read_domains(self) -> Domains:
        run, args, export, notes = self.run, self.args, self._export, forgotten_rounds(self.run.target_labels or ())

        def model_classes(of_sources: list[str]) -> list[str]:
            known = export.labels if export else of_sources
            self._lessons = answered(self._lessons, known)
            names = extended_classes(known, [lesson.label for lesson in self._lessons], run.open_set)
            if self._lessons and (new := names[len(known) :]):
                notes.append(f"The model gets classes that the source lacks: {listed(new, 20)}.")
            # Release 0.1.0 sorted numbers as text, and its checkpoints keep those ids.
            stored = self.folder.stored_classes(args.resume_from_checkpoint)
            return stored if sorted(stored) == sorted(names) else names

        with taking_turns(goes_first=args.local_process_index == 0):
            domains = prepare_domains(
                run.sources,
                run.target,
                run.eval_data,
                data_root=run.data_root,
                imbalance_ratio=run.imbalance_ratio,
                tail=run.tail,
                seed=args.seed if args.data_seed is None else args.data_seed,
                model_classes=model_classes,
            )
        domains.notes += notes
        check_worst_n(args.worst_n, labels_of(domains.evaluation, domains.class_names))
        if args.process_index == 0 and not self.quiet:
            sources = " + ".join(f"{len(source):,}" for source in domains.sources) or "No"
            sizes = f"{sources} source and {len(domains.target):,} target images"
            lines = [f"{sizes}, {len(domains.class_names)} classes", _class_counts(domains), *domains.notes]
            print(*map(printable, lines), sep="\n", file=sys.stderr)
        return domains

    def _set_up(self, domains: Domains) -> Adaptation:
        run, args, names = self.run, self.args, domains.class_names
        data = TrainingData.read(domains.sources, domains.target, names)
        data = data.with_taught(torch.from_numpy(taught_classes(self._lessons, data.target, names)))
        encoders = choose_encoders(run, args, self.method, data, names, self._export, announces=not self.quiet)
        described: RunDescription = {
            "source": " + ".join(map(describe_spec, run.sources)) or "no source",
            "target": describe_spec(run.target),
            "eval_data": describe_spec(run.target if run.eval_data is None else run.eval_data),
            "imbalance_ratio": run.imbalance_ratio,
            "tail": run.tail,
            **encoders.about,
        }
        if len(run.sources) > 1:
            described["sources"] = _source_uses(list(map(describe_spec, run.sources)), domains)
        duplicates, notes = [list(pair) for pair in domains.duplicates], domains.notes + encoders.notes
        findings: Findings = {"unreadable": domains.unreadable, "duplicates": duplicates, "notes": notes}
        if taught := data.taught_digests | taught_beside(run.backbone):
            findings["taught"] = sorted(taught)
            if "label" in domains.evaluation.column_names:
                notes.append(
                    f"Evaluation: The scores leave out any of the {counted(len(taught), 'image')} that taught."
                )
        adaptation = Adaptation(
            encoders.model, self.method, args, encoders.committee, domains.target, described, findings
        )
        adaptation.check_evaluation(domains.evaluation)
        return adaptation

    def _fit(self, adaptation: Adaptation, domains: Domains, start: Start) -> None:
        """Only steps, and trackers, which are its callbacks, need a Trainer."""
        if not adaptation.task.steps and not self.args.report_to:
            adaptation.start()
            return adaptation.finish()
        from hf_fairda.training.callbacks import hide_logs
        from hf_fairda.training.trainer import AdaptationTrainer

        trainer = AdaptationTrainer(adaptation, domains.evaluation)
        if self.quiet:
            hide_logs(trainer)
        trainer.train_in(*start)


def _class_counts(domains: Domains) -> str:
    counts = Counter(class_key(str(name)) for source in domains.sources for name in row_classes(source))
    entries = [f"{name} ({counts[class_key(name)]:,})" if counts else name for name in domains.class_names]
    return f"Classes{', with their source images' * bool(counts)}: {listed(entries, _LISTED_CLASSES)}"


def _source_uses(names: list[str], domains: Domains) -> list[SourceUse]:
    """Their weights are filled in once the target is labelled."""
    classes = [source.features["label"].names for source in domains.sources]
    owners = Counter(class_key(name) for own in classes for name in own)
    return [
        {"name": name, "images": len(rows), "weight": 0, "own_classes": [c for c in own if owners[class_key(c)] == 1]}
        for name, rows, own in zip(names, domains.sources, classes, strict=True)
    ]
