"""A run's output folder. It replaces only files that it can tell are a run's, and only once the new run is whole."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from hf_fairda.errors import FairDAError
from hf_fairda.evaluation.results import RESULTS
from hf_fairda.hub import WEIGHTS
from hf_fairda.runs.label_files import make_room
from hf_fairda.runs.ownership import IDENTITY, LOCK, MODEL, RECIPE, REVIEW, TAUGHT, delivered_files, own_files
from hf_fairda.runtime.files import abandoned_drafts, explaining_a_full_disk, read_record, remove
from hf_fairda.runtime.processes import on_first
from hf_fairda.runtime.swap import swap_in, undo_swap
from hf_fairda.training.checkpoints import MANIFEST, differences, is_whole, latest_checkpoint, list_checkpoints

Resume = str | Path | bool | None


class Start(NamedTuple):
    """Where a run's checkpoints go, and the one that it continues from."""

    folder: Path
    checkpoint: Path | None


class RunFolder:
    """Every process calls its methods, and only the first touches the disk."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        #: Holds the checkpoints of a run that is to replace another.
        self._draft = self.path / ".fairda-draft"
        #: Holds the files of any other run until all are written.
        self._staging = self.path / ".fairda-staging"
        self._lock = FileLock(self.path / LOCK, timeout=0)
        self._start: Start | None = None
        self._delivered = False

    @property
    def claimed(self) -> bool:
        return self._start is not None

    def check(self, resume: Resume, overwrite: bool) -> None:
        """Refuse early what `claim` would refuse whatever the run."""
        on_first(lambda: self._check(resume, overwrite))

    def _check(self, resume: Resume, overwrite: bool) -> list[Path]:
        path = self.path
        if blocking := next((part for part in (path, *path.parents) if part.is_file()), None):
            raise FairDAError(f"--output_dir {path} cannot be made: {blocking} is a file. Name a folder.")
        if self._draft.exists() or self._staging.exists():
            self._acquire()
            self._lock.release()
        earlier = own_files(path)
        if not earlier or overwrite or _wants(resume):
            return earlier
        if self._is_finished():
            raise FairDAError(f"{path} holds a finished run. Use another --output_dir, or --overwrite_output_dir.")
        raise FairDAError(
            f"{path} holds an earlier run's checkpoints or other files. Continue it with --resume_from_checkpoint "
            "true, or start again with --overwrite_output_dir."
        )

    def stored_classes(self, resume: Resume) -> list[str]:
        """The classes of the run that would be resumed, in the order of their ids."""
        if not _wants(resume):
            return []
        checkpoints = Path(str(resume)).expanduser(), *list_checkpoints(self._draft), *list_checkpoints(self.path)
        records = [*(folder / MANIFEST for folder in checkpoints), self.path / RESULTS, self.path / IDENTITY]
        return next(filter(None, (read_record(path).get("identity", {}).get("classes") for path in records)), [])

    def _is_finished(self) -> bool:
        return (self.path / RESULTS).exists() or (self.path / MODEL / WEIGHTS).exists()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other runs out."""
        with explaining_a_full_disk(self.path):
            on_first(self._acquire)
            try:
                yield
            finally:
                self._lock.release()

    def _acquire(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise FairDAError(f"Another run is writing to {self.path}. Use another --output_dir.") from None
        for draft in (self._draft, self._staging):
            undo_swap(draft, self.path)
        remove(self._staging)

    def claim(self, identity: dict[str, Any], resume: Resume, overwrite: bool) -> Start:
        self._start, self._delivered = on_first(lambda: self._claim(identity, resume, overwrite)), False
        return self._start

    def _claim(self, identity: dict[str, Any], resume: Resume, overwrite: bool) -> Start:
        earlier, checkpoint = self._check(resume, overwrite), None
        for folder in (self.path, self.path / MODEL):
            for path in abandoned_drafts(folder):
                remove(path)
        if _wants(resume) and str(resume).lower() != "true":
            if not is_whole(checkpoint := Path(str(resume)).expanduser()):
                raise FairDAError(
                    f"{resume} is not a whole checkpoint. --resume_from_checkpoint true takes the latest."
                )
            if changed := differences(checkpoint / MANIFEST, identity):
                raise _cannot_resume(checkpoint, changed)
        if _wants(resume):
            broken_off = latest_checkpoint(self._draft)
            if broken_off and not differences(broken_off / MANIFEST, identity):
                return Start(self._draft, checkpoint or broken_off)
            if not (changed := self._differences(earlier, identity)):
                return Start(self.path, checkpoint or latest_checkpoint(self.path))
            if not overwrite:
                raise _cannot_resume(self.path, changed)
        if earlier:
            remove(self._draft)
        return Start(self._draft if earlier else self.path, checkpoint)

    def _differences(self, earlier: list[Path], identity: dict[str, Any]) -> list[str]:
        records = [path for path in earlier if path.name in (RESULTS, IDENTITY, MANIFEST)]
        # Release 0.1.0 wrote run.yaml before the export, and the results after it.
        if not records and self._is_finished() and self.path / RECIPE not in earlier:
            return ["model, which has no record of its run"]
        return list(dict.fromkeys(name for record in records for name in differences(record, identity)))

    def keep_checkpoints(self) -> None:
        """After training. An earlier run that has nothing but checkpoints is no more whole than this one."""
        assert self._start
        if self._start.folder == self._draft and not on_first(self._is_finished):
            self.deliver(lambda draft: None)

    def deliver[Result](self, write: Callable[[Path], Result]) -> Result:
        """Have `write` fill a draft, and swap that in for whatever it outdates."""
        result = on_first(lambda: self._deliver(write))
        self._start, self._delivered = Start(self.path, None), True
        return result

    def _deliver[Result](self, write: Callable[[Path], Result]) -> Result:
        assert self._start
        replaces = self._start.folder == self._draft
        draft = self._draft if replaces else self._staging
        draft.mkdir(parents=True, exist_ok=True)
        try:
            _clear_deliveries(draft)
            result = write(draft)
            outdated = own_files(self.path)
            if not replaces:  # This run's checkpoints stay, and so do its other files where only the model is saved.
                whole = (draft / RESULTS).exists() or not self._delivered
                stale = [path for path in delivered_files(self.path) if whole or path.parent.name == MODEL]
                stale = [path for path in stale if path.name != RECIPE]
                outdated = [
                    path for path in outdated if path in stale or (draft / path.relative_to(self.path)).exists()
                ]
            outdated += make_room(self.path, draft)
            for path in [path for path in draft.rglob("*") if path.is_file()]:
                if (there := self.path / path.relative_to(draft)).exists() and there not in outdated:
                    path.rename(path.with_stem(f"{path.stem}-{uuid.uuid4().hex[:8]}"))  # A tracker's, or a callback's.
            swap_in(draft, self.path, outdated, last=RESULTS)
        except BaseException:
            undo_swap(draft, self.path)
            _clear_deliveries(draft)
            if not list_checkpoints(draft):
                remove(draft)
            raise
        return result


def _clear_deliveries(draft: Path) -> None:
    for path in [draft / MODEL, draft / REVIEW, draft / TAUGHT, *delivered_files(draft), *abandoned_drafts(draft)]:
        remove(path)


def _wants(resume: Resume) -> bool:
    return bool(resume) and str(resume).lower() != "false"


def _cannot_resume(folder: Path, changed: list[str]) -> FairDAError:
    return FairDAError(
        f"Cannot resume {folder}, which differs from this run in its {' and '.join(changed)}. "
        "Use the same data and settings, another --output_dir, or --overwrite_output_dir."
    )
