"""A domain that is a zip or tar archive.

Its images are copied into one memory-mapped Arrow file in the cache, so no member is ever written under its own name.
"""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, Features, Image, concatenate_datasets
from filelock import FileLock
from xxhash import xxh3_128_hexdigest

from hf_fairda.data.decoding import MAX_FILE_BYTES, is_image, is_image_name, may_be_image
from hf_fairda.data.readers.listing import Listing
from hf_fairda.data.readers.metadata import SIDECARS, TABLE_NAMES, ending, list_tree, passed_over
from hf_fairda.data.readers.nesting import check_depth, is_clutter
from hf_fairda.data.readers.table import best_reading
from hf_fairda.data.storage import take_rows
from hf_fairda.errors import FairDAError
from hf_fairda.runtime.files import cache_dir, file_digest, staged

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_MEMBERS = 10_000_000
MAX_UNPACKED_BYTES = 500 * 1024**3
MAX_EXPANSION = 100  # Times the archive's own size, once the content is over MAX_FILE_BYTES.

_COPY_VERSION = 2
_UTF8_FLAG = 0x800
# macOS and Linux write UTF-8 names without saying so, and Windows writes those of its console or its programs.
_NAME_ENCODINGS = ["utf_8", "cp850", "latin_1"]
_BATCH_BYTES = 32 * 1024**2
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def read_archives(archives: Sequence[Path], inside: Path, labels: Sequence[str] | None) -> Listing:
    """The images below `inside`, which is an archive, a folder in one, or the folder that holds them all."""
    members = concatenate_datasets([Dataset.from_file(str(_cached_copy(archive))) for archive in archives])
    root, stored = f"{inside.as_posix()}/", members.data.column("image")
    # As when unpacking, the last copy wins.
    rows = {path: row for row, path in enumerate(pc.struct_field(stored, "path").to_pylist()) if path.startswith(root)}
    found, notes, others = [], {}, Counter[str]()
    for path, row in rows.items():
        *folder, name = path.removeprefix(root).split("/")
        content = None if is_image_name(name) else stored[row]["bytes"].as_py()
        if content is None or (may_be_image(name) and is_image(io.BytesIO(content))):
            found.append(((tuple(folder), name), row))
        elif _is_note(name):
            notes[tuple(folder), name] = content
        else:
            others[ending(name)] += 1
    if not found:
        raise FairDAError(f"{inside} holds no images. Check the name, and that its files are JPEG, PNG or the like.")
    places, kept = zip(*sorted(found), strict=True)
    listing = list_tree(take_rows(members, kept), places, notes, str(inside), labels)
    listing.provenance += passed_over(others)
    return listing


def _is_read(name: str, size: int) -> bool:
    """Any other member is kept by its name alone, to be counted."""
    return is_image_name(name) or (size <= MAX_FILE_BYTES and (may_be_image(name) or _is_note(name)))


def _is_note(name: str) -> bool:
    return name.lower() in TABLE_NAMES or name.endswith(SIDECARS)


def _cached_copy(archive: Path) -> Path:
    """One folder for each archive, with one file named after the archive's bytes and its own."""
    folder = cache_dir() / "archives" / xxh3_128_hexdigest(f"{archive}".encode())
    try:
        content = f"{_COPY_VERSION}.{file_digest(archive)}"
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            for copy in folder.glob(f"{content}-*.arrow"):
                if copy.stem == f"{content}-{file_digest(copy)}":
                    return copy
            for outdated in folder.iterdir():
                outdated.unlink()
            with staged(folder / "new") as draft:
                _write_images(archive, draft)
            return (folder / "new").replace(folder / f"{content}-{file_digest(folder / 'new')}.arrow")
    except UnicodeError as error:
        raise FairDAError(
            f"The names in {archive} are in an unknown encoding. Unpack it and pass the folder."
        ) from error
    except _DAMAGE as error:
        raise FairDAError(f"{archive} is damaged or is not an archive. Download or create it again.") from error
    except OSError as error:
        raise FairDAError(
            f"Cannot copy the images of {archive} to {folder.parent}: {error.strerror or error}. "
            "Check the archive, or set FAIRDA_CACHE to a folder with free space."
        ) from error


def _write_images(archive: Path, destination: Path) -> None:
    schema = Features({"image": Image()}).arrow_schema
    members = _zip_images if archive.name.lower().endswith(".zip") else _tar_images
    with pa.OSFile(str(destination), "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
        batch, size = [], 0
        for name, content in members(archive):
            batch.append({"bytes": content, "path": f"{archive.as_posix()}/{name}"})
            size += len(content)
            if size > _BATCH_BYTES:
                writer.write_table(pa.table({"image": batch}, schema))
                batch, size = [], 0
        writer.write_table(pa.table({"image": batch}, schema))


def _zip_images(archive: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    with zipfile.ZipFile(archive, metadata_encoding="latin-1") as zipped:
        unmarked = [member.orig_filename for member in zipped.infolist() if not member.flag_bits & _UTF8_FLAG]
    accented = sorted({part for name in unmarked for part in name.split("/") if not part.isascii()})
    guess = best_reading(" ".join(accented).encode("latin-1"), _NAME_ENCODINGS)
    with zipfile.ZipFile(archive, metadata_encoding=guess.encoding if guess else None) as zipped:
        screen = _Screen(archive)
        names = [(screen.checked_name(member.filename, member.file_size), member) for member in zipped.infolist()]
        for name, member in names:
            if not name or member.is_dir():
                continue
            try:
                with zipped.open(member) as file:
                    yield name, file.read(member.file_size if _is_read(name.name, member.file_size) else 0)
            except RuntimeError as error:
                raise FairDAError(
                    f"{archive} is encrypted or uses a rare compression. Unpack it and pass the folder."
                ) from error
            except _DAMAGE:
                yield name, b""  # Reported later as unreadable.


def _tar_images(archive: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    with tarfile.open(archive) as tar:
        screen, links = _Screen(archive), []
        for member in tar:
            name = screen.checked_name(member.name, member.size)
            if name and member.isfile():
                yield name, _tar_content(tar, member) if _is_read(name.name, member.size) else b""
            elif name and is_image_name(name.name) and not member.isdir():
                links.append((name, member))
        for name, member in links:  # Last, as following one reads the whole index.
            content = _tar_content(tar, member)
            screen.checked_name(member.name, len(content))
            yield name, content


def _tar_content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    """Empty, and so unreadable, for a device or a link that leads out of the archive or round in a circle."""
    try:
        file = tar.extractfile(member)
    except (KeyError, RecursionError):
        return b""
    return file.read() if file else b""


class _Screen:
    """Refuses an archive by its members' names and declared sizes, before their content is read."""

    def __init__(self, archive: Path) -> None:
        self._archive = archive
        self._limit = min(MAX_UNPACKED_BYTES, max(MAX_FILE_BYTES, MAX_EXPANSION * archive.stat().st_size))
        self._members = self._bytes = 0

    def checked_name(self, member: str, size: int) -> PurePosixPath | None:
        """The member's normalised name, unless it is clutter."""
        name = PurePosixPath(member.replace("\\", "/").lstrip("/"))
        self._members += 1
        self._bytes += size
        if ".." in name.parts:
            raise self._refusal(f"its member '{member}' points outside it")
        if self._members > MAX_MEMBERS:
            raise self._refusal(f"it has over {MAX_MEMBERS:,} members")
        if self._bytes > self._limit:
            raise self._refusal(f"it unpacks to over the limit of {self._limit:,} bytes")
        if not name.name or any(map(is_clutter, name.parts)):
            return None
        check_depth(name.parts[:-1])
        if size > MAX_FILE_BYTES and is_image_name(name.name):
            raise self._refusal(f"its image '{member}' is over the limit of {MAX_FILE_BYTES:,} bytes")
        return name

    def _refusal(self, reason: str) -> FairDAError:
        return FairDAError(f"{self._archive} is refused: {reason}. If you trust it, unpack it and pass the folder.")
