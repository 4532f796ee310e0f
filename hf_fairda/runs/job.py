"""One whole run, from options to a fitted model and its writer."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hf_fairda.config.options import build_arguments
from hf_fairda.data.domains import Domains, prepare_domains
from hf_fairda.data.labels import labels_of
from hf_fairda.data.load import describe_spec
from hf_fairda.errors import printable
from hf_fairda.evaluation.results import Findings, Results, RunDescription
from hf_fairda.evaluation.scores import check_worst_n
from hf_fairda.methods import build_method
from hf_fairda.runs.encoders import choose_encoders
from hf_fairda.runs.folder import RunFolder, Start
from hf_fairda.runs.settings import run_recipe
from hf_fairda.runs.writer import RunWriter
from hf_fairda.runtime.processes import taking_turns
from hf_fairda.training.adaptation import Adaptation
from hf_fairda.training.data import TrainingData


class Job:
    """`options` are from `resolve_options`. What can be checked without a model is checked before one is downloaded."""

    def __init__(self, options: dict[str, Any], quiet: bool = False) -> None:
        self.options, self.quiet = options, quiet
        self.run, self.args = build_arguments(options)
        self.method = build_method(self.run.method, self.run.method_args)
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
                writer = RunWriter(
                    adaptation.classifier, adaptation.evidence(domains.evaluation), args.hub_model_id, recipe
                )
                if write:
                    writer.results = folder.deliver(lambda draft: write(writer, draft))
        return writer

    def read_domains(self) -> Domains:
        run, args = self.run, self.args
        with taking_turns(goes_first=args.local_process_index == 0):
            domains = prepare_domains(
                run.source,
                run.target,
                run.eval_data,
                data_root=run.data_root,
                imbalance_ratio=run.imbalance_ratio,
                tail=run.tail,
                seed=args.seed if args.data_seed is None else args.data_seed,
            )
        check_worst_n(args.worst_n, labels_of(domains.evaluation, domains.class_names))
        if args.process_index == 0 and not self.quiet:
            sizes = f"{len(domains.source):,} source and {len(domains.target):,} target images"
            lines = [f"{sizes}, {len(domains.class_names)} classes", *domains.notes]
            print(*map(printable, lines), sep="\n", file=sys.stderr)
        return domains

    def _set_up(self, domains: Domains) -> Adaptation:
        run, args = self.run, self.args
        data = TrainingData.read(domains.source, domains.target, domains.class_names)
        model, data, encoders = choose_encoders(run, args, self.method, data, domains.class_names)
        described: RunDescription = {
            "source": describe_spec(run.source),
            "target": describe_spec(run.target),
            "eval_data": describe_spec(run.target if run.eval_data is None else run.eval_data),
            "imbalance_ratio": run.imbalance_ratio,
            "tail": run.tail,
            **encoders,
        }
        duplicates = [list(pair) for pair in domains.duplicates]
        findings: Findings = {"unreadable": domains.unreadable, "duplicates": duplicates, "notes": domains.notes}
        adaptation = Adaptation(model, self.method, args, data, domains.target, described, findings)
        adaptation.check_evaluation(domains.evaluation)
        return adaptation

    def _fit(self, adaptation: Adaptation, domains: Domains, start: Start) -> None:
        """Only steps, and trackers, which are its callbacks, need a Trainer."""
        if not adaptation.task.steps and not self.args.report_to:
            return adaptation.start()
        from hf_fairda.training.callbacks import hide_logs
        from hf_fairda.training.trainer import AdaptationTrainer

        trainer = AdaptationTrainer(adaptation, domains.evaluation)
        if self.quiet:
            hide_logs(trainer)
        trainer.train_in(*start)
