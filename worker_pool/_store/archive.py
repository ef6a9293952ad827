"""The file that `export` writes and `import_session` reads: a gzipped tar, always streamed.

manifest.json    the format's version, and the session's own row
rows.jsonl       its other rows, each as [table, {column: value}]
files/           the files that came with its prompts, and those that it sent
conversation/    its transcript, laid out like the copy in the state folder
work/            its working folder, if the pool made that
"""

import gzip
import io
import json
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from worker_pool import _json, _tar
from worker_pool._errors import InvalidRequest
from worker_pool._store.tables import Values
from worker_pool._system import files

FORMAT = 1
MANIFEST, ROWS = "manifest.json", "rows.jsonl"
FILES, CONVERSATION, WORK = "files", "conversation", "work"


@dataclass(frozen=True)
class Manifest:
    format: int
    store_format: int
    """The version of the schema that the rows come from."""
    session: Values
    turn_count: int
    has_work_folder: bool


def write(path: str, manifest: Manifest, rows: IO[bytes], sources: Mapping[str, str]) -> None:
    """Write the archive whole or not at all. `sources` has a file or folder for each name in it."""
    with (
        files.replacing(path) as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as compressed,
        tarfile.TarFile(mode="w", fileobj=compressed, copybufsize=files.CHUNK_BYTES) as tar,
    ):
        for name, data in {
            MANIFEST: io.BytesIO(json.dumps(vars(manifest)).encode()),
            ROWS: rows,
        }.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = data.seek(0, os.SEEK_END), 0o600
            data.seek(0)
            tar.addfile(member, data)
        for name, root in sources.items():
            for source, status in files.walk(root):
                _add(tar, name + source.removeprefix(root), source, status)
                _forget_members(tar)


def read_manifest(path: str, store_format: int) -> Manifest:
    """Return the manifest. Raise `InvalidRequest` if this is no archive, or its format is newer."""
    with _reading(path) as tar:
        member = tar.next()
        if not (member and member.name == MANIFEST and member.size <= _tar.MAX_MANIFEST_BYTES):
            raise ValueError("it does not begin with a manifest")
        fields = _json.loads(_contents(tar, member).read())
        is_newer = fields["format"] > FORMAT or fields["store_format"] > store_format
        manifest = None if is_newer else Manifest(**fields)
    if manifest is None:
        raise InvalidRequest(f"{path} was exported by a newer release: upgrade agent-worker-pool")
    return manifest


def extract(path: str, targets: Mapping[str, Path]) -> None:
    """Write each top-level member to its target, and check the whole archive's checksum."""
    links: list[tuple[Path, str]] = []
    with _reading(path) as tar:
        tar.next()
        while member := tar.next():
            files.raise_if_cancelled()
            top, target = _target_of(member.name, targets)
            if member.issym() and top == WORK and target != targets[WORK]:
                links.append((target, member.linkname))
            elif member.isdir():
                target.mkdir(0o700 | member.mode & 0o777, parents=True, exist_ok=True)
            else:
                _extract_file(tar, member, target)
        while tar.read_on():
            files.raise_if_cancelled()
        # Links come last, and only in real folders, so that nothing is ever written through one.
        if not all(link.parent.is_dir() for link, _ in links):
            raise ValueError("a path in it leaves its folder")
        for link, destination in links:
            link.symlink_to(destination)


def split_path(name: str) -> list[str]:
    """Return the parts of a relative path. Raise `ValueError` if it could leave its folder."""
    parts = name.split("/")
    if {"", ".", ".."} & set(parts):
        raise ValueError("a path in it leaves its folder")
    return parts


def damaged(path: str, cause: object) -> InvalidRequest:
    return InvalidRequest(f"{path} is damaged, or is no archive from `export` ({cause})")


@contextmanager
def _reading(path: str) -> Iterator[_tar.Reader]:
    if not os.path.isfile(path):
        raise InvalidRequest(f"the archive {path} does not exist, or is no file")
    try:
        with _tar.reading(path) as tar:
            yield tar
    except (FileExistsError, NotADirectoryError):
        raise damaged(path, "two of its paths collide") from None
    except (LookupError, TypeError, RecursionError, OverflowError):
        raise damaged(path, "it has an unknown shape") from None
    except (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError, ValueError) as error:
        raise damaged(path, error) from None


def _add(tar: tarfile.TarFile, name: str, source: str, status: os.stat_result) -> None:
    """Add a path to the archive. Sockets, pipes and devices hold no data, and are left out."""
    member = tarfile.TarInfo(name)
    member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISREG(status.st_mode):
        member.size = status.st_size
        with files.open_regular(source) as file:
            tar.addfile(member, file)
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        tar.addfile(member)
    elif stat.S_ISLNK(status.st_mode) and name.startswith(f"{WORK}/"):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(source)
        tar.addfile(member)


def _target_of(name: str, targets: Mapping[str, Path]) -> tuple[str, Path]:
    parts = split_path(name)
    for depth in (1, 2):
        if (top := "/".join(parts[:depth])) in targets:
            return top, targets[top].joinpath(*parts[depth:])
    raise ValueError(f"it has the unknown member {name!r}")


def _extract_file(tar: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    contents = _contents(tar, member)
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    if member.size > shutil.disk_usage(target.parent).free:
        raise OSError(f"the disk has no room for its member {member.name!r}")
    with files.DurableFile(target, mode=0o400 | member.mode & 0o777) as file:
        files.copy_bytes(contents, file)
    os.utime(target, (member.mtime, member.mtime))


def _contents(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    contents = tar.extractfile(member) if member.isreg() else None
    if contents is None:
        raise ValueError(f"its member {member.name!r} is a link or a device")
    return contents


def _forget_members(tar: tarfile.TarFile) -> None:
    """Clear the list of members that `TarFile` keeps, as a working folder may have millions."""
    tar.members.clear()  # type: ignore[attr-defined]
