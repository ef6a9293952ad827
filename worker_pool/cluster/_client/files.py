"""Carries files between a bot's machine and a node, through the object store."""

import asyncio
import io
import os
import tarfile
import uuid
import zlib
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from worker_pool import InvalidRequest, StoreError, _json, _tar
from worker_pool.cluster._client import arguments
from worker_pool.cluster._router import Router

FileArgument = str | os.PathLike[str] | tuple[str, bytes]
Source = tuple[str, Path | bytes]

MAX_FILES = 20
WRONG_FORM = "files must be a list of paths and (name, bytes) pairs"


async def checked(router: Router, files: Iterable[FileArgument] | None) -> list[Source]:
    """Refuse before the upload what every node would refuse after it."""
    if files is None:
        return []
    if isinstance(files, str | bytes | dict) or not isinstance(files, Iterable):
        raise InvalidRequest(WRONG_FORM)
    sources = [_source(one) for one in files]
    if len(sources) > MAX_FILES:
        raise InvalidRequest(f"there are {len(sources)} files, and one call takes {MAX_FILES}")
    for name, source in sources:
        size = len(source) if isinstance(source, bytes) else await asyncio.to_thread(_size, source)
        limits = [
            one.max_file_bytes for one in (await router.keep_trying(router.peers.statuses)).values()
        ]
        if limits and size > max(limits):
            raise InvalidRequest(
                f"{name} has {size:,} bytes, and max_file_bytes is {max(limits):,}"
            )
    return sources


@asynccontextmanager
async def uploaded(router: Router, sources: list[Source]) -> AsyncIterator[list[tuple[str, str]]]:
    """Yield each file's name with that of its object, which is removed after the block."""
    objects, names = router.connection.transfers, []

    async def put(name: str, source: Path | bytes) -> None:
        try:
            with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
                await objects.put(name, file)
        except OSError as error:
            raise InvalidRequest(f"{source!s} can't be read: {error.strerror}") from None

    try:
        for name, source in sources:
            names.append((name, uuid.uuid4().hex))
            await router.keep_trying(partial(put, names[-1][1], source))
        yield names
    finally:
        for _, name in names:
            await objects.discard(name)


async def download(router: Router, name: str, path: Path) -> None:
    """Write the object to the path, whole or not at all, and remove it from the object store."""
    objects, draft = router.connection.transfers, path.with_name(f".{name}.partial")

    async def get() -> None:
        with open(draft, "wb", opener=lambda one, flags: os.open(one, flags, 0o600)) as file:
            await objects.get(name, file)
            await asyncio.to_thread(os.fsync, file.fileno())

    try:
        await router.keep_trying(get)
        draft.replace(path)
    except OSError as error:
        raise StoreError(f"{path} was not written: {error}") from None
    finally:
        draft.unlink(missing_ok=True)
        await objects.discard(name)


def id_in_archive(path: Path) -> str:
    """A session's home is chosen before its import, so its id is read here."""
    _size(path)
    try:
        with _tar.reading(path) as archive:
            manifest = (first := archive.next()) and archive.extractfile(first)
            text = manifest.read(_tar.MAX_MANIFEST_BYTES) if manifest else b""
            return str(_json.loads(text)["session"]["id"])
    except (OSError, EOFError, tarfile.TarError, zlib.error, ValueError, LookupError, TypeError):
        raise InvalidRequest(f"{path} is damaged, or is no archive from `export`") from None


def _source(item: object) -> Source:
    match item:
        case (str(name), bytes() | bytearray() | memoryview() as data):
            return name, bytes(data)
        case str() | os.PathLike():
            path = arguments.required_path("a file's path", item)
            return path.name, path
    raise InvalidRequest(WRONG_FORM)


def _size(path: Path) -> int:
    if not os.path.isfile(path):
        raise InvalidRequest(f"{path} does not exist, or is no file")
    return path.stat().st_size
