"""Lets many CLIs, each in a home of its own, use and refresh the operator's one login.

A refresh token works only once. So every CLI must soon see a refresh that another has made, and two
must not refresh at the same time.
"""

import fcntl
import json
import math
import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress

from bridge.tail import SHAPE_ERRORS, Row, parse_row
from worker_pool._agents import kind_of
from worker_pool._agents.kind import LinkedLogin
from worker_pool._agents.tokens import with_new_tokens
from worker_pool._ipc.protocol import Login, RunCli
from worker_pool._system import files
from worker_pool._system.tree import Tree

MAX_LOGIN_BYTES = 1024 * 1024
COPY_POLL_S = 2
GATE_POLL_S = 0.05
WRITE_S = 1
"""A copy that is not whole may be in the middle of a write, until it is this old."""
HOLD_S = 15
PATIENCE_S = 20
HAND_OVER_S = 1
"""A CLI that has just started keeps the gate for this long, since its prompt is on the way."""
EARLY_S = 300
"""A CLI may refresh a login this long before it expires."""


class SharedLogin:
    """Does nothing for a key, or for an unconfined CLI that keeps its refreshes apart by itself."""

    def __init__(self, job: RunCli) -> None:
        record = kind_of(job.driver).home.login
        self._gate = None
        for login in job.logins:
            if (
                isinstance(record, LinkedLogin)
                and record.expires_at
                and login.place == record.place
            ):
                self._gate = RefreshGate(login, record.expires_at)
        copies = [LoginCopy(one, one.copy, job.env["HOME"]) for one in job.logins if one.copy]
        self._parts = [part for part in (*copies, self._gate) if part]

    @property
    def wake_at(self) -> float:
        return min((part.wake_at for part in self._parts), default=math.inf)

    def may_go(self) -> bool:
        """Return whether the CLI may now start or be prompted, and so perhaps refresh the login."""
        return all(part.may_go() for part in self._parts)

    def step(self) -> None:
        for part in self._parts:
            part.step()

    def cli_is_ready(self) -> None:
        if self._gate:
            self._gate.cli_is_ready()

    def turn_went_on(self, *, model_answered: bool) -> None:
        if self._gate:
            self._gate.turn_went_on(model_answered=model_answered)

    def close(self) -> None:
        for part in self._parts:
            part.close()


class LoginCopy:
    """Keeps the operator's login, and the copy that all confined CLIs share, the same.

    The copy's folder has the CLIs' own lock. A third file has what both held when they were last
    the same, which tells which of them has changed. If both have, the operator's wins. Only new
    tokens pass from the copy to the operator's, and any other change to the copy is undone.
    """

    def __init__(self, login: Login, copy: str, home: str) -> None:
        self._home, self._place = home, login.place
        self._original, self._copy, self._last = login.path, copy, f"{login.folder}/last"
        self._busy, self._in_use = (_open_lock(login, name) for name in ("busy", "in-use"))
        self._seen: object = None
        self.wake_at = math.inf

    def may_go(self) -> bool:
        self.step()
        return self._seen is not None or os.path.exists(self._copy)

    def step(self) -> None:
        self.wake_at = time.monotonic() + (COPY_POLL_S if self._seen else GATE_POLL_S)
        link = self._place and f"{self._home}/{self._place}"
        versions = [_version(path) for path in (self._original, self._copy, link) if path]
        if versions != self._seen and _try_lock(self._busy):
            _try_lock(self._in_use, fcntl.LOCK_SH)
            self._seen = versions
            with suppress(OSError):
                if not self._reconcile():
                    self._seen = None
            fcntl.flock(self._busy, fcntl.LOCK_UN)

    def close(self) -> None:
        """The last CLI to go takes the copy with it, unless that has an unsaved refresh."""
        if _try_lock(self._busy):
            with suppress(OSError):
                if self._reconcile() and _try_lock(self._in_use):
                    os.unlink(self._last)
                    os.unlink(self._copy)
        os.close(self._in_use)
        os.close(self._busy)

    def _reconcile(self) -> bool:
        """Return False if a CLI may be writing the copy. Raise if the operator's is read-only."""
        folder, name = os.path.split(self._copy)
        original, last = _read(self._original), _read(self._last)
        with Tree(folder) as tree:
            for other in tree.names(""):  # No agent may leave a note here for another.
                if not any(word in other for word in (name.removesuffix(".json"), "lock", "tmp")):
                    tree.remove(other)
            self._restore_link(tree, name)
            version, copy = _version(self._copy), tree.read(name, MAX_LOGIN_BYTES) or b""
            before, now = parse_row(original), parse_row(copy)
            if version and now is None and copy != last and time.time() < version[1] + WRITE_S:
                return False
            if (merged := with_new_tokens(before, parse_row(last), now)) != before:
                with files.replacing(self._original) as file:
                    file.write(original := json.dumps(merged, indent=2).encode())
            if now != merged or not version:
                if _version(self._copy) != version:
                    return False
                with tree.replacing(name, durable=False) as file:
                    file.write(original)
            if original != last:
                with files.replacing(self._last) as file:
                    file.write(original)
        return True

    def _restore_link(self, shared: Tree, name: str) -> None:
        """Some CLIs save a refresh by renaming a new file over their link to the copy."""
        if not self._place:
            return
        with Tree(self._home) as home:
            if parse_row(saved := home.read(self._place, MAX_LOGIN_BYTES) or b""):
                with shared.replacing(name) as file:
                    file.write(saved)
                home.remove(self._place)
                home.link(self._place, self._copy)


class RefreshGate:
    """While the login is due for a refresh, lets one CLI go first and has the others wait."""

    def __init__(self, login: Login, expires_at: Callable[[Row], float]) -> None:
        self._path, self._expires_at = login.copy or login.path, expires_at
        self._gate = _open_lock(login, "gate")
        self._hold_until: float | None = None
        self._wait_until: float | None = None
        self.wake_at = math.inf

    def may_go(self) -> bool:
        now = time.monotonic()
        if self._is_due() and _try_lock(self._gate):
            self._hold_until = now + HOLD_S
        elif self._is_due() and now < (until := self._wait_until or now + PATIENCE_S):
            self._wait_until, self.wake_at = until, now + GATE_POLL_S
            return False
        self._wait_until = None
        self.step()
        return True

    def step(self) -> None:
        now = time.monotonic()
        if self._hold_until and (now >= self._hold_until or not self._is_due()):
            self._hold_until = None
            fcntl.flock(self._gate, fcntl.LOCK_UN)
        self.wake_at = now + GATE_POLL_S if self._hold_until or self._wait_until else math.inf

    def cli_is_ready(self) -> None:
        self._hold_until = self._hold_until and time.monotonic() + HAND_OVER_S

    def turn_went_on(self, *, model_answered: bool) -> None:
        if self._hold_until:
            if model_answered and self._is_due():
                # What has expired is another provider's login, so no CLI need wait for that.
                os.pwrite(self._gate, _checksum(_read(self._path)), 0)
            self._hold_until = time.monotonic()
            self.step()

    def close(self) -> None:
        os.close(self._gate)

    def _is_due(self) -> bool:
        data = _read(self._path)
        if (login := parse_row(data)) is None:
            return bool(self._hold_until or self._wait_until)  # A CLI may be in mid-write.
        with suppress(*SHAPE_ERRORS):
            is_harmless = os.pread(self._gate, 4, 0) == _checksum(data)
            return self._expires_at(login) < time.time() + EARLY_S and not is_harmless
        return False


def _open_lock(login: Login, name: str) -> int:
    os.makedirs(login.folder, 0o700, exist_ok=True)
    return os.open(f"{login.folder}/{name}", os.O_RDWR | os.O_CREAT, 0o600)


def _try_lock(fd: int, kind: int = fcntl.LOCK_EX) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
        return True
    return False


def _read(path: str) -> bytes:
    with suppress(FileNotFoundError), files.open_regular(path) as file:
        return file.read(MAX_LOGIN_BYTES)
    return b""


def _version(path: str) -> tuple[int, float] | None:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_ino, status.st_ctime
    return None


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)
