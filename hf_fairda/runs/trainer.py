"""`FairDATrainer`: the trainer, with an output folder and the Hub."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers.trainer_utils import TrainOutput

from hf_fairda.config.arguments import DEFAULT_METHOD, FairDAArguments
from hf_fairda.data.load import Spec, as_dataset
from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.results import Results
from hf_fairda.hub import connect
from hf_fairda.methods import build_method
from hf_fairda.methods.base import Method
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.runs.folder import Resume, RunFolder
from hf_fairda.runs.ownership import MODEL
from hf_fairda.runs.upload import check_upload, upload
from hf_fairda.runs.writer import RunWriter
from hf_fairda.runtime.processes import on_first
from hf_fairda.training.adaptation import Adaptation
from hf_fairda.training.data import TrainingData
from hf_fairda.training.findings import gather_evidence
from hf_fairda.training.trainer import AdaptationTrainer


class FairDATrainer(AdaptationTrainer):
    """Adapt a model from a labelled source to a target whose labels are never read.

    It is a `transformers.Trainer`. `model` is left as it is until `train`, which adapts it in place.

    Args:
        model: From `load_model`.
        args: The training settings and the output folder.
        train_dataset: The labelled source: a Dataset, or anything else that `load_domain` takes.
        target_dataset: The images to adapt to. A `pseudo_label` column is learnt from.
        eval_dataset: The images to score, or a dict of such domains.
        method: A name such as `"cdan+vill"`, or a `Method` of your own.
        method_args: A named method's settings, such as `{"alpha": 2}` or `"alpha=2"`.
        **trainer_options: `Trainer`'s `callbacks`, `compute_metrics`, `preprocess_logits_for_metrics` and
            `optimizer_cls_and_kwargs`. Its other options are refused.

    Example:
        >>> model = load_model("timm/resnet50.tv_in1k", labels=source.features["label"].names)
        >>> trainer = FairDATrainer(
        ...     model, FairDAArguments("out"), train_dataset=source, target_dataset=target, method="cdan+vill"
        ... )
        >>> trainer.train()
        >>> trainer.save_run()
    """

    def __init__(
        self,
        model: ImageClassifier,
        args: FairDAArguments | None = None,
        *,
        train_dataset: Spec,
        target_dataset: Spec,
        eval_dataset: Spec | Mapping[str, Spec] | None = None,
        method: str | Method = DEFAULT_METHOD,
        method_args: str | Mapping[str, Any] | None = None,
        **trainer_options: Any,
    ) -> None:
        args = args or FairDAArguments()
        if not isinstance(model, ImageClassifier) or not isinstance(args, FairDAArguments):
            raise FairDAError("FairDATrainer takes a model from `load_model` and `FairDAArguments`.")
        source, target = (as_dataset(spec, model.labels) for spec in (train_dataset, target_dataset))
        method, data = build_method(method, method_args), TrainingData.read([source], target, model.labels)
        adaptation = Adaptation(model, method, args, data, target)
        super().__init__(adaptation, eval_dataset, train_dataset=source, **trainer_options)
        self._folder = RunFolder(args.output_dir)
        if args.push_to_hub:
            check_upload(self._hub, args)

    @cached_property
    def _hub(self) -> HfApi:
        return connect(self.args.hub_token)

    def train(
        self, resume_from_checkpoint: Resume = None, trial: Any = None, ignore_keys_for_eval: Any = None
    ) -> TrainOutput:
        """Adapt the model.

        Args:
            resume_from_checkpoint: A checkpoint, or `True` for the latest whole one, if there is any.
            trial: Refused, as `hyperparameter_search` is.
            ignore_keys_for_eval: Has no effect, since the model's only output is its logits.

        Returns:
            `Trainer`'s `TrainOutput`: the steps taken, the mean loss and the timings.

        Example:
            >>> trainer.train(resume_from_checkpoint=True)
        """
        if trial is not None:
            self.hyperparameter_search()
        args, folder = self.args, self._folder
        resume = args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        folder.check(resume, args.overwrite_output_dir)
        with folder.writing():
            output = self.train_in(*folder.claim(self.adaptation.identity, resume, args.overwrite_output_dir))
            folder.keep_checkpoints()
        return output

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Export the model with its card.

        Args:
            output_dir: By default, `model` in the run's folder. An export there is replaced; other files are not.

        Returns:
            None.

        Example:
            >>> trainer.save_model("exports/today")
        """
        if _internal_call:
            super().save_model(output_dir)
        elif output_dir is None or Path(output_dir).expanduser().resolve() == (self._folder.path / MODEL).resolve():
            self._deliver(RunWriter.write_model)
        else:
            with self.args.applied():
                writer = self._writer()
                on_first(lambda: writer.export_to(Path(output_dir).expanduser()))

    def save_run(self) -> Results:
        """Write `model/`, `predictions.csv`, `review.csv`, `report.html` and `results.json` to the run's folder.

        Returns:
            The content of `results.json`.

        Example:
            >>> trainer.save_run()["estimates"]["classes"][0]
        """
        return self._deliver(RunWriter.write_run)

    def _writer(self) -> RunWriter:
        evidence = gather_evidence(self.adaptation, self.main_eval_dataset)
        return RunWriter(self.classifier, evidence, self.args.hub_model_id)

    def _deliver(self, write: Any) -> Any:
        folder, overwrite = self._folder, self.args.overwrite_output_dir
        if not folder.claimed:
            folder.check(False, overwrite)
        with self.args.applied(), folder.writing():
            writer = self._writer()
            if not folder.claimed:
                folder.claim(writer.evidence.identity, False, overwrite)
            return folder.deliver(lambda draft: write(writer, draft))

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Write the card, which is part of the export."""
        self.save_model()

    def push_to_hub(  # type: ignore[override]
        self,
        commit_message: str | None = None,
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
    ) -> str:
        """Export the model, then upload its weights, configs and card in one commit.

        Args:
            commit_message: By default, one that names this library.
            blocking: Must be true.
            token: By default, `hub_token`, or that of `hf auth login`.
            revision: The branch. By default, `hub_revision`.

        Returns:
            The repository's address.

        Example:
            >>> trainer.push_to_hub()
        """
        if not blocking:
            raise FairDAError("blocking=False is not supported. Call push_to_hub in a thread of your own.")
        self.save_model()
        return upload(connect(token) if token else self._hub, self.args, revision, commit_message)
