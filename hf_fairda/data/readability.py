"""Find the images that cannot be decoded before a run starts, and remember those that can."""

from contextlib import suppress

import numpy as np
import PIL
from datasets import Dataset, Value
from PIL import ImageFile
from tqdm import tqdm
from xxhash import xxh3_128_hexdigest

from hf_fairda.data.decoding import decode
from hf_fairda.data.images import ImageRows
from hf_fairda.data.storage import read_column, take_rows, with_column
from hf_fairda.files import FORMAT_VERSION, cache_dir

#: The column that carries each checked image's hash through a run, so that its file is read for that only once.
DIGEST = "_fairda_digest"


class ReadabilityCheck:
    """Decodes each image whose bytes it has not seen decode before.

    Its memory is a file of digests, one a line. Damage or interleaved writes can lose a line, which costs
    one decode, but cannot make up the digest of a broken image.
    """

    def __init__(self) -> None:
        self._file = cache_dir() / f"readable-{FORMAT_VERSION}-pillow-{PIL.__version__}.txt"
        self._readable: set[str] = set()
        with suppress(OSError):
            self._readable.update(self._file.read_text("ascii", errors="replace").split())

    def split(self, dataset: Dataset) -> tuple[Dataset, list[str], list[str]]:
        """The readable rows, their digests, and the paths of the other rows."""
        rows = ImageRows(dataset)
        digests: list[str] = []
        with tqdm(total=len(rows), desc="Checking images", unit="image", delay=2, leave=False, disable=None) as bar:
            for chunk in rows.map_chunks(lambda chunk: [self._digest_if_readable(rows, i) for i in chunk]):
                self._remember({digest for digest in chunk if digest} - self._readable)
                digests += chunk
                bar.update(len(chunk))
        kept = [i for i, digest in enumerate(digests) if digest]
        return (
            dataset if len(kept) == len(rows) else take_rows(dataset, kept),
            [digests[i] for i in kept],
            [path for path, digest in zip(rows.paths, digests, strict=True) if not digest],
        )

    def _digest_if_readable(self, rows: ImageRows, i: int) -> str:
        try:
            content = rows.read(i)
            digest = xxh3_128_hexdigest(content)
            if digest not in self._readable:
                decode(content, min_side=1)
        except MemoryError:
            raise
        except Exception:
            return ""
        return digest

    def _remember(self, digests: set[str]) -> None:
        if not digests or ImageFile.LOAD_TRUNCATED_IMAGES:  # A program that accepts damage must not vouch for others.
            return
        self._readable |= digests
        with suppress(OSError):  # A full or read-only disk only makes the next check slower.
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a", encoding="ascii") as file:
                file.write("".join(f"\n{digest}" for digest in digests))


def with_digests(dataset: Dataset, digests: list[str]) -> Dataset:
    """Only for the length of a run: a user's dataset may outlive a change to its files."""
    return with_column(dataset, DIGEST, np.array(digests, "S32"), Value("binary"), blank=b"")


def digests_of(checked: Dataset) -> list[str]:
    return read_column(checked, DIGEST).cast("string").to_pylist()
