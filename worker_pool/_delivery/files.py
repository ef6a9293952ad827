"""Checks a `files=` argument, and copies its files into one of a session's folders.

Each file gets a subfolder of its own, so it keeps its name and can overwrite no other file.
"""

import asyncio
import io
import mimetypes
import os
import re
import shutil
import stat
import unicodedata
import uuid
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from worker_pool._errors import InvalidRequest, StoreError
from worker_pool._records import record
from worker_pool._system.files import sync, sync_folder

FileArgument = str | os.PathLike[str] | tuple[str, bytes]
"""One item of `files=`: a path, or a name with the file's bytes."""

MAX_FILES = 20
MAX_NAME_BYTES = 200
MAX_SUFFIX_CHARS = 16
CHUNK_BYTES = 1 << 20
IMAGE_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


@record
class NewFile:
    """A checked item of `files=`, with a name that is safe in a path and in a prompt."""

    name: str
    source: Path | bytes


@record
class SavedFile:
    """A copy on disk. The store keeps these fields as JSON, so their names can't change."""

    name: str
    relative_path: str
    media_type: str
    size: int
    is_image: bool
    """True if the bytes begin as those of an image, whatever the name says."""
    picture_type: str | None = None
    """The media type of the picture that the model sees for a prompt's file, if it sees one."""
    picture_size: int = 0
    is_reduced: bool = False
    """True if that picture is a smaller copy beside the file, and not the file itself."""

    @property
    def picture_path(self) -> str:
        ending = ".small.png" if self.picture_type == "image/png" else ".small.jpg"
        return self.relative_path + (ending if self.is_reduced else "")


def check(files: object) -> list[NewFile]:
    """Check the form of a `files=` argument, with no I/O. None stands for no files."""
    if files is None:
        return []
    if isinstance(files, str | bytes | dict) or not isinstance(files, Iterable):
        raise InvalidRequest("files must be a list of paths and (name, bytes) pairs")
    items = list(files)
    if len(items) > MAX_FILES:
        raise InvalidRequest(f"there are {len(items)} files, and one call takes {MAX_FILES}")
    return [_check_item(item) for item in items]


async def verify(files: Sequence[NewFile], max_bytes: int) -> None:
    """Raise the `InvalidRequest` that `save` would raise now, and write nothing."""

    def work() -> None:
        for file in files:
            with _open(file) as source:
                _check_size(file, source.seek(0, os.SEEK_END), max_bytes)

    if files:
        await asyncio.to_thread(work)


async def save(files: Sequence[NewFile], folder: Path, max_bytes: int) -> list[SavedFile]:
    """Copy all the files into the folder and sync them, or raise and leave none there.

    A file that is missing or too large is an `InvalidRequest`, and a full disk is a `StoreError`.
    """
    return await asyncio.to_thread(_save_all, files, folder, max_bytes) if files else []


async def remove(files: Sequence[SavedFile], folder: Path) -> None:
    """Remove copies that `save` made."""
    if files:
        await asyncio.to_thread(_remove_subfolders, folder, _subfolders(files))


async def remove_all_but(files: Sequence[SavedFile], folder: Path) -> None:
    """Remove every other copy in the folder. No `save` to that folder may be under way."""

    def work() -> None:
        with suppress(OSError):
            _remove_subfolders(folder, set(os.listdir(folder)) - _subfolders(files))

    await asyncio.to_thread(work)


def safe_name(name: str) -> str:
    """Reduce a stranger's file name to one short path component that a model can type back.

    A Mac's names have decomposed accents and narrow spaces, which a model types as the usual ones.
    """
    name = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    hidden = ("Cc", "Cf", "Cs", "Zl", "Zp")  # Controls, direction marks, surrogates, line breaks.
    name = "".join("_" if unicodedata.category(c) in hidden else c for c in name)
    name = unicodedata.normalize("NFC", re.sub(r"\s", " ", name)).strip()
    if not name.strip("."):
        return "file"
    stem, suffix = os.path.splitext(name)
    if len(suffix) > MAX_SUFFIX_CHARS:
        stem, suffix = name, ""
    room = MAX_NAME_BYTES - len(suffix.encode())
    return stem.encode()[:room].decode(errors="ignore") + suffix


def _check_item(item: object) -> NewFile:
    match item:
        case str() | os.PathLike():
            path = os.fsdecode(item)
            if not path or "\0" in path:
                raise InvalidRequest(f"{path!r} is not the path of a file")
            return NewFile(safe_name(path), Path(os.path.expanduser(path)))
        case (str() as name, bytes() | bytearray() | memoryview() as data):
            return NewFile(safe_name(name), bytes(data))
    raise InvalidRequest(
        f"each of files must be a path or a (name, bytes) pair, and this {type(item).__name__} "
        "is neither"
    )


def _save_all(files: Sequence[NewFile], folder: Path, max_bytes: int) -> list[SavedFile]:
    subfolders = [uuid.uuid4().hex[:12] for _ in files]
    try:
        saved = [
            _save_one(file, folder / subfolder, max_bytes)
            for file, subfolder in zip(files, subfolders, strict=True)
        ]
        for parent in [folder, *folder.parents[:3]]:  # Up to the state folder, any may be new.
            sync_folder(parent)
    except BaseException as error:
        _remove_subfolders(folder, subfolders)
        if isinstance(error, OSError):
            raise StoreError(f"a file can't be copied to {folder}: {error.strerror}") from None
        raise
    return saved


def _save_one(file: NewFile, subfolder: Path, max_bytes: int) -> SavedFile:
    with _open(file) as source:
        subfolder.mkdir(parents=True)
        with open(subfolder / file.name, "xb") as copy:
            first_chunk = chunk = source.read(CHUNK_BYTES)
            size = 0
            while chunk:
                size += len(chunk)
                _check_size(file, size, max_bytes)
                copy.write(chunk)
                chunk = source.read(CHUNK_BYTES)
            copy.flush()
            sync(copy.fileno())
    sync_folder(subfolder)
    image = next((kind for kind, sign in IMAGE_SIGNATURES.items() if sign.match(first_chunk)), None)
    media_type = image or _media_type(file.name)
    return SavedFile(file.name, f"{subfolder.name}/{file.name}", media_type, size, bool(image))


def _check_size(file: NewFile, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InvalidRequest(
            f"the file {file.name!r} is too large: max_file_bytes is {max_bytes:,}"
        )


def _open(file: NewFile) -> BinaryIO:
    if isinstance(file.source, bytes):
        return io.BytesIO(file.source)
    try:
        # A named pipe or a device could keep the reader waiting for ever.
        if stat.S_ISREG(file.source.stat().st_mode):
            return open(file.source, "rb")
        problem = "it is not a regular file"
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or "its path is not valid"
    raise InvalidRequest(f"the file {str(file.source)!r} can't be read: {problem}")


def _media_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type("file" + os.path.splitext(name)[1])
    return media_type if media_type and not compression else "application/octet-stream"


def _subfolders(files: Sequence[SavedFile]) -> set[str]:
    return {file.relative_path.partition("/")[0] for file in files}


def _remove_subfolders(folder: Path, names: Collection[str]) -> None:
    for name in names:
        shutil.rmtree(folder / name, ignore_errors=True)
