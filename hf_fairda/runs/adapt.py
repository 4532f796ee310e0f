"""`adapt`: the whole job in one call, which is also what `hf-fairda train` does."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_fairda.data.load import DataRoot, Spec
from hf_fairda.errors import FairDAError, printable
from hf_fairda.evaluation.results import Results
from hf_fairda.hub import connect
from hf_fairda.models.classifier import ImageClassifier
from hf_fairda.reporting.notebook import format_html
from hf_fairda.reporting.terminal import format_summary
from hf_fairda.runs.folder import RunFolder
from hf_fairda.runs.job import Job
from hf_fairda.runs.prediction import Prediction, as_frame, checked_top_k
from hf_fairda.runs.settings import resolve_options
from hf_fairda.runs.upload import check_upload, upload
from hf_fairda.runs.writer import RunWriter
from hf_fairda.runtime.determinism import restoring_generators

if TYPE_CHECKING:
    from pandas import DataFrame

_NEED_A_FOLDER = ("push_to_hub", "resume_from_checkpoint", "overwrite_output_dir", "report_to")


class Run:
    """Hold what `adapt` made. It shows as a summary in a terminal, and as a table in a notebook.

    Attributes:
        results: The content of `results.json`.
        model: The adapted classifier.
        output_dir: Where its files are, or `None` until it is saved.
        url: The Hub repository's address, if it was pushed.
    """

    def __init__(self, job: Job, writer: RunWriter, output_dir: Path | None) -> None:
        self._args, self._writer = job.args, writer
        self.results: Results = writer.results
        self.model: ImageClassifier = writer.classifier
        self.output_dir = output_dir
        self.url: str | None = None

    def predict(self, data: Spec | None = None, data_root: DataRoot = None, top_k: int = 1) -> "DataFrame":
        """Classify images.

        Args:
            data: Anything that `load_domain` takes. By default, the run's own evaluation images.
            data_root: Where a benchmark's files or a list's images are.
            top_k: Also give the next most likely classes, as `prediction_2`, `confidence_2` and so on.

        Returns:
            A pandas table like `predictions.csv`. Unreadable images are left out, with a warning.

        Example:
            >>> run.predict("next-month/").prediction.value_counts()
        """
        if data is None:
            top_k, labelled = checked_top_k(top_k, self.model.labels), "accuracy" in self.results
            return as_frame(self._writer.prediction_rows(top_k), labelled, top_k)
        with self._args.applied():
            taught = set(self.results.get("taught", ()))
            return Prediction(self.model, data, data_root, self._args.runtime, taught).frame(top_k)

    def save(self, output_dir: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write the export, the predictions, the images to review, the report and the results.

        Args:
            output_dir: The run's folder.
            overwrite: Replace an earlier run there.

        Returns:
            The folder.

        Example:
            >>> adapt("lab/", "field/").save("out")
        """
        folder = RunFolder(Path(output_dir).expanduser())
        folder.check(False, overwrite)
        with self._args.applied(), folder.writing():
            folder.claim(self.results["identity"], False, overwrite)
            folder.deliver(self._writer.write_run)
        self.output_dir = folder.path
        return folder.path

    def __repr__(self) -> str:
        lines = [f"The model, predictions.csv and report.html are in {self.output_dir}"] if self.output_dir else []
        if command := self._next_command():
            lines += ["Once review.csv there has your labels, adapt again with:", f"  {command}"]
        lines += [f"Pushed to {self.url}"] if self.url else []
        return "\n\n".join(filter(None, [format_summary(self.results), "\n".join(map(printable, lines))]))

    def _repr_html_(self) -> str:
        return format_html(self.results, self.output_dir, self._next_command())

    def _next_command(self) -> str | None:
        return self._writer.next_command(self.output_dir) if self.output_dir and self.results["review"] else None


def adapt(
    source: Spec | Sequence[Spec] | None = None,
    target: Spec | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Run:
    """Adapt a classifier from labelled images to unlabelled ones.

    Args:
        source: The labelled images: a folder, an archive, a list, a Hub dataset or a `datasets.Dataset`, or a list
            of those. Without a source, `backbone` names an export to adapt again.
        target: The images to adapt to, in the same forms. Any labels are used only for scoring.
        output_dir: Where the model, predictions, results and report go. Without it, no file is written.
        **options: Any option of `hf-fairda train`, such as `backbone`, `target_labels`, `open_set` or `recipe`.
            `method` may also be a `Method` of your own.

    Returns:
        A `Run`, with `results`, `model`, `predict` and `save`.

    Example:
        >>> run = adapt("lab/", "field/", "out", backbone="facebook/dinov2-small")
        >>> run.results["estimates"]["verdict"]
    """
    domains = {"source": source, "target": target}
    resolved = resolve_options(options | {name: spec for name, spec in domains.items() if spec is not None})
    if output_dir is not None:
        return train(resolved | {"output_dir": os.fspath(output_dir)})
    if needing := [name for name in _NEED_A_FOLDER if options.get(name) not in (None, False, "none", [])]:
        raise FairDAError(f"{needing[0]} needs an output_dir.")
    with tempfile.TemporaryDirectory() as scratch, restoring_generators():
        job = Job(resolved | {"output_dir": scratch, "save_strategy": "no"})
        return Run(job, job.execute(None), None)


@restoring_generators()
def train(options: dict[str, Any], quiet: bool = False, show: Callable[[Run], object] = lambda run: None) -> Run:
    """Adapt, write the run's files and push it if asked. `show` gets the run before an upload, which may fail."""
    job = Job(options, quiet)
    api = connect(job.args.hub_token) if job.args.push_to_hub else None
    if api:
        check_upload(api, job.args)
    run = Run(job, job.execute(RunWriter.write_run), job.folder.path)
    show(run)
    run.url = upload(api, job.args) if api else None
    return run
