"""The file that `export` writes and `import_session` reads: a gzipped tar, always streamed.

manifest.json    the format's version, and the session's own row
rows.jsonl       its other rows, each as [table, {column: value}]
files/           its folder: its home and journal, and the files that it was sent and that it sent
work/            its working folder, if the pool made that
conversation/    only in format 1, which had no home: its transcript

A file with large holes is a member for each run of data, whose header says where that belongs.
"""

import gzip
import io
import json
import os
import shutil
import stat
import tarfile
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, BinaryIO

from worker_pool import _json, _tar
from worker_pool._errors import InvalidRequest
from worker_pool._records import record
from worker_pool._store.homes import HOME
from worker_pool._store.tables import Values
from worker_pool._system import copying, files
from worker_pool._system.tree import Tree, split

FORMAT = 2
MANIFEST, ROWS = "manifest.json", "rows.jsonl"
FILES, CONVERSATION, WORK = "files", "conversation", "work"
OFFSET, WHOLE_SIZE = "WORKER_POOL.offset", "WORKER_POOL.size"
MAX_HOLE_BYTES = 16 * 1024 * 1024
"""A file whose holes add up to less is written whole, so that any `tar` can unpack it."""
SYNC_EVERY_S = 0.1


@record
class Manifest:
    format: int
    store_format: int
    """The version of the schema that the rows come from."""
    session: Values
    turn_count: int
    has_work_folder: bool


@record
class Source:
    name: str
    folder: str
    parts: Sequence[str] = ("",)
    """What to take from the folder. An empty name is all of it."""
    skip: Callable[[str], bool] = lambda _: False


def write(path: str, manifest: Manifest, rows: IO[bytes], sources: Sequence[Source]) -> None:
    """Write the archive whole or not at all."""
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
        for source in (one for one in sources if os.path.isdir(one.folder)):
            with Tree(source.folder) as tree:
                for part in source.parts:
                    for place, status in tree.walk(part, source.skip):
                        _add(tar, f"{source.name}/{place}", tree, place, status)


def read_manifest(path: str, store_format: int) -> Manifest:
    """Return the manifest. Raise `InvalidRequest` if this is no archive, or its format is newer."""
    with _reading(path) as tar:
        member = tar.next()
        if not (member and member.name == MANIFEST and member.size <= _tar.MAX_MANIFEST_BYTES):
            raise ValueError("it does not begin with a manifest")
        fields = _json.loads(b"".join(tar.chunks(member)))
        is_newer = fields["format"] > FORMAT or fields["store_format"] > store_format
        manifest = None if is_newer else Manifest(**fields)
    if manifest is None:
        raise InvalidRequest(f"{path} was exported by a newer release: upgrade agent-worker-pool")
    return manifest


def extract(path: str, targets: Mapping[str, tuple[Path, str]]) -> None:
    """Write each member to its target, and check the whole archive's checksum.

    A target is a folder that exists, and a place in it, which is empty for the folder itself.
    """
    with _reading(path) as tar, ExitStack() as trees, ExitStack() as open_file:
        opened = {
            root: trees.enter_context(Tree(root)) for root in {root for root, _ in targets.values()}
        }
        for root in {root.stat().st_dev: root for root in opened}.values():
            trees.enter_context(_syncing_meanwhile(root))
        tar.next()
        last: tuple[str, files.DurableFile] | None = None
        while member := tar.next():
            files.raise_if_cancelled()
            root, place, may_be_link = _target_of(member.name, targets)
            tree = opened[root]
            if member.issym() and may_be_link:
                tree.link(place, member.linkname)
            elif member.isdir():
                if place:
                    tree.make_folder(place, 0o700 | member.mode & 0o777)
            else:
                if not (last and last[0] == member.name and OFFSET in member.pax_headers):
                    open_file.close()
                    file = tree.create(place, 0o400 | member.mode & 0o777, durable=False)
                    last = member.name, open_file.enter_context(file)
                _extract_data(tar, member, last[1], root)
        open_file.close()
        while tar.read_on():
            files.raise_if_cancelled()
        for tree in opened.values():
            tree.sync()


def damaged(path: str, cause: object) -> InvalidRequest:
    return InvalidRequest(f"{path} is damaged, or is no archive from `export` ({cause})")


@contextmanager
def _reading(path: str) -> Iterator[_tar.Reader]:
    if not os.path.isfile(path):
        raise InvalidRequest(f"the archive {path} does not exist, or is no file")
    try:
        with _tar.reading(path) as tar:
            yield tar
    except (FileExistsError, NotADirectoryError):  # A link on a path's way is no folder either.
        raise damaged(path, "two of its paths collide, or one leaves its folder") from None
    except (LookupError, TypeError, RecursionError, OverflowError):
        raise damaged(path, "it has an unknown shape") from None
    except (gzip.BadGzipFile, tarfile.TarError, zlib.error, EOFError, ValueError) as error:
        raise damaged(path, error) from None


@contextmanager
def _syncing_meanwhile(folder: Path) -> Iterator[None]:
    """Keep the disk at work during the block, so that the sync after it has little to write."""
    fd, has_ended = os.open(folder, os.O_RDONLY), threading.Event()

    def keep_syncing() -> None:
        while not has_ended.wait(SYNC_EVERY_S) and files.sync_file_system(fd):
            pass

    try:
        with ThreadPoolExecutor(1, "worker-pool-sync") as thread:
            syncing = thread.submit(keep_syncing)
            try:
                yield
            finally:
                has_ended.set()
        syncing.result()
    finally:
        os.close(fd)


def _add(tar: tarfile.TarFile, name: str, tree: Tree, place: str, status: os.stat_result) -> None:
    """Add a path to the archive. Sockets, pipes and devices hold no data, and are left out."""
    member = tarfile.TarInfo(name)
    member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
    if stat.S_ISREG(status.st_mode):
        with suppress(FileNotFoundError), tree.open(place) as file:
            _add_file(tar, member, file)
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        tar.addfile(member)
    elif (
        stat.S_ISLNK(status.st_mode) and _may_be_link(name) and (target := tree.link_target(place))
    ):
        member.type, member.linkname = tarfile.SYMTYPE, target
        tar.addfile(member)
    _forget_members(tar)


def _add_file(tar: tarfile.TarFile, member: tarfile.TarInfo, file: BinaryIO) -> None:
    status = os.fstat(file.fileno())
    if status.st_size - status.st_blocks * 512 < MAX_HOLE_BYTES:
        member.size = status.st_size
        return tar.addfile(member, file)
    for offset, member.size in chain([(0, 0)], copying.data_spans(file, status.st_size)):
        member.pax_headers = {OFFSET: str(offset), WHOLE_SIZE: str(status.st_size)}
        os.lseek(file.fileno(), offset, os.SEEK_SET)
        with open(file.fileno(), "rb", closefd=False) as run:
            tar.addfile(member, run)
        _forget_members(tar)
    return None


def _target_of(name: str, targets: Mapping[str, tuple[Path, str]]) -> tuple[Path, str, bool]:
    parts = split(name)
    for depth in (1, 2):
        if (top := "/".join(parts[:depth])) in targets:
            root, place = targets[top]
            return root, "/".join(filter(None, [place, *parts[depth:]])), _may_be_link(name)
    raise ValueError(f"it has the unknown member {name!r}")


def _may_be_link(name: str) -> bool:
    """Only the folders that the pool itself never trusts can hold a link."""
    return name.startswith((f"{WORK}/", f"{FILES}/{HOME}/"))


def _extract_data(
    tar: _tar.Reader, member: tarfile.TarInfo, file: files.DurableFile, root: Path
) -> None:
    if member.size > files.CHUNK_BYTES and member.size > shutil.disk_usage(root).free:
        raise OSError(f"the disk has no room for its member {member.name!r}")
    if OFFSET in member.pax_headers:
        file.truncate(int(member.pax_headers[WHOLE_SIZE]))
        file.seek(int(member.pax_headers[OFFSET]))
    for chunk in tar.chunks(member):
        file.write(chunk)
    file.flush()
    os.utime(file.fileno(), (member.mtime, member.mtime))


def _forget_members(tar: tarfile.TarFile) -> None:
    """Clear the list of members that `TarFile` keeps, as a working folder may have millions."""
    tar.members.clear()  # type: ignore[attr-defined]
