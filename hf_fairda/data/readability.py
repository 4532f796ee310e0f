"""Find the images that cannot be decoded before a run starts, and remember what is known of those that can."""

import json
from contextlib import suppress

import numpy as np
import PIL
from datasets import Dataset, Value
from PIL import ImageFile
from xxhash import xxh3_128_hexdigest

from hf_fairda.data.decoding import Traits, inspect
from hf_fairda.data.depth import Span
from hf_fairda.data.images import ImageRows
from hf_fairda.data.storage import read_column, take_rows, with_column
from hf_fairda.runtime.files import cache_dir
from hf_fairda.runtime.progress import image_bar

#: The column that carries each checked image's finding through a run, so that its file is read for that only once.
#: A finding is the image's `Traits` as JSON, unless it has none, and then the hash of its bytes.
FINDINGS = "_fairda_findings"
_DIGEST_LENGTH = 32
_CHECK_VERSION = 2


class ReadabilityCheck:
    """Decodes each image whose bytes it has not seen decode before.

    Its memory is a file of findings, one a line. Damage or interleaved writes can lose a line, which costs
    one decode, but cannot make up the digest that ends one.
    """

    def __init__(self, remembers: bool = True) -> None:
        self._remembers = remembers
        self._file = cache_dir() / f"readable-{_CHECK_VERSION}-pillow-{PIL.__version__}.txt"
        self._known: dict[str, str] = {}
        with suppress(OSError):
            lines = self._file.read_text("ascii", "replace").split() if remembers else ()
            self._known = {line[-_DIGEST_LENGTH:]: line for line in lines}

    def split(self, dataset: Dataset) -> tuple[Dataset, list[str]]:
        """The readable rows, with the column `FINDINGS`, and the paths of the other rows.

        That column is only for the length of a run: a user's dataset may outlive a change to its files.
        """
        rows = ImageRows(dataset)
        if not len(rows):
            return dataset, []
        findings: list[str] = []
        with image_bar(len(rows), "Checking images") as bar:
            for chunk in rows.map_chunks(lambda chunk: [self._finding_if_readable(rows, i) for i in chunk]):
                self._remember(
                    {found for found in chunk if found and self._known.get(found[-_DIGEST_LENGTH:]) != found}
                )
                findings += chunk
                bar.update(len(chunk))
        kept = [i for i, finding in enumerate(findings) if finding]
        checked = with_column(dataset, FINDINGS, np.array(findings, "S"), Value("binary"), blank=b"")
        unreadable = [path for path, finding in zip(rows.paths, findings, strict=True) if not finding]
        return take_rows(checked, kept) if unreadable else checked, unreadable

    def _finding_if_readable(self, rows: ImageRows, i: int) -> str:
        try:
            content = rows.read(i)
            digest = xxh3_128_hexdigest(content)
            with suppress(KeyError, ValueError, TypeError):  # Not seen before, or its line is damaged.
                _traits(self._known[digest])
                return self._known[digest]
            traits = inspect(content)
        except MemoryError:
            raise
        except Exception:
            return ""
        return digest if traits == Traits() else json.dumps(traits, separators=(",", ":")) + digest

    def _remember(self, findings: set[str]) -> None:
        # A program that accepts damage must not vouch for others.
        if not findings or not self._remembers or ImageFile.LOAD_TRUNCATED_IMAGES:
            return
        self._known |= {finding[-_DIGEST_LENGTH:]: finding for finding in findings}
        with suppress(OSError):  # A full or read-only disk only makes the next check slower.
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a", encoding="ascii") as file:
                file.write("".join(f"\n{finding}" for finding in findings))


def digests_of(checked: Dataset) -> list[str]:
    return [finding[-_DIGEST_LENGTH:] for finding in _findings(checked)]


def traits_of(checked: Dataset) -> dict[str, Traits]:
    """By digest, for the images that have any."""
    return {found[-_DIGEST_LENGTH:]: traits for found in _findings(checked) if (traits := _traits(found))}


def _findings(checked: Dataset) -> list[str]:
    return read_column(checked, FINDINGS).cast("string").to_pylist()


def _traits(finding: str) -> Traits | None:
    if len(finding) == _DIGEST_LENGTH:
        return None
    transparent, span, stock_white = json.loads(finding[:-_DIGEST_LENGTH])
    return Traits(transparent, span and Span(*span), stock_white)
