"""One whole run, from options to files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from huggingface_hub.utils import enable_progress_bars
from transformers import PrinterCallback, ProgressCallback
from transformers.utils.logging import disable_progress_bar

from hf_fairda.arguments import FairDAArguments, RunArguments
from hf_fairda.data.domains import prepare_domains
from hf_fairda.data.load import describe_spec
from hf_fairda.errors import FairDAError
from hf_fairda.files import write_text
from hf_fairda.methods import build_method
from hf_fairda.models.classifier import load_model
from hf_fairda.options import build_arguments, run_recipe
from hf_fairda.reporting.scores import check_worst_n
from hf_fairda.reporting.terminal import format_summary
from hf_fairda.training.checkpoints import check_output_dir
from hf_fairda.training.setup import labels_of, runtime_of
from hf_fairda.training.teacher import add_pseudo_labels
from hf_fairda.training.trainer import FairDATrainer


class _BarOnly(ProgressCallback):
    def on_log(self, *_: Any, **__: Any) -> None:
        """The losses are in the report."""


def train(options: dict[str, Any], quiet: bool = False) -> dict[str, Any]:
    """Adapt, write the run's files, print its summary and push it if asked. `options` are from `resolve_options`."""
    run, args = build_arguments(options)
    output_dir = Path(args.output_dir)
    check_output_dir(output_dir, args.resume_from_checkpoint, args.overwrite_output_dir)
    trainer = build_trainer(run, args, quiet)
    with only_writer(output_dir, args.should_save):
        trainer.train()
        if args.should_save:
            write_text(output_dir / "run.yaml", run_recipe(options, run, trainer.args, trainer.method))
        results = trainer.save_run()
    if args.should_save and not quiet:
        print(f"\n{format_summary(results)}\n\nThe model, predictions.csv and report.html are in {output_dir}")
    if args.push_to_hub and (address := trainer.upload_export()):
        print(f"Pushed to {address}")
    return results


def build_trainer(run: RunArguments, args: FairDAArguments, quiet: bool = False) -> FairDATrainer:
    """What can be checked without a model is checked before one is downloaded."""
    method = build_method(run.method, run.method_args)
    disable_progress_bar()  # Those of loading and saving weights, which flash by several times a run.
    enable_progress_bars()  # Those of downloads, which the line above also turns off.
    if args.push_to_hub and args.process_index == 0:
        from hf_fairda.hub import check_access

        check_access(args.hub_model_id, args.hub_token, default_name=args.folder_name)
    with args.main_process_first(desc="reading the domains"):
        domains = prepare_domains(
            run.source,
            run.target,
            run.eval_data,
            data_root=run.data_root,
            imbalance_ratio=run.imbalance_ratio,
            tail=run.tail,
            seed=args.seed if args.data_seed is None else args.data_seed,
        )
    if (labels := labels_of(domains.evaluation, domains.class_names)) is not None:
        check_worst_n(args.worst_n, len(set(labels[labels >= 0])))
    if args.process_index == 0 and not quiet:
        sizes = f"{len(domains.source):,} source and {len(domains.target):,} target images"
        print(f"{sizes}, {len(domains.class_names)} classes", *domains.notes, sep="\n", file=sys.stderr)
    model = load_model(
        run.backbone,
        domains.class_names,
        freeze_backbone=run.freeze_backbone,
        image_size=run.image_size,
        crop_pct=run.crop_pct,
        squash=run.squash,
        token=args.hub_token,
    )
    target = domains.target
    if run.teacher:
        target = add_pseudo_labels(
            domains.source, target, run.teacher, runtime=runtime_of(args), token=args.hub_token, quiet=args.disable_tqdm
        )
    trainer = FairDATrainer(
        model, args, train_dataset=domains.source, target_dataset=target, eval_dataset=domains.evaluation, method=method
    )
    if quiet:
        trainer.remove_callback(PrinterCallback)
    if quiet and trainer.pop_callback(ProgressCallback):
        trainer.add_callback(_BarOnly)
    trainer.description = {
        "source": describe_spec(run.source),
        "target": describe_spec(run.target),
        "eval_data": describe_spec(run.eval_data or run.target),
        "teacher": [Path(name).resolve().name if Path(name).exists() else name for name in run.teacher or ()],
        "imbalance_ratio": run.imbalance_ratio,
        "tail": run.tail,
    }
    trainer.findings = {"unreadable": domains.unreadable, "duplicates": domains.duplicates, "notes": domains.notes}
    return trainer


@contextmanager
def only_writer(output_dir: Path, writes: bool) -> Iterator[None]:
    lock = FileLock(output_dir / ".lock", timeout=0)
    try:
        if writes:
            lock.acquire()
    except Timeout:
        raise FairDAError(f"Another run is writing to {output_dir}. Use another --output_dir.") from None
    try:
        yield
    finally:
        lock.release()
