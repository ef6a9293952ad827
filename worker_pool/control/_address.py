"""Binds and reaches the control socket, however long the state folder's path is."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SOCKET_NAME = "control.sock"
MAX_ADDRESS_BYTES = 103
"""What macOS allows. Linux allows four more."""


def connect(state_dir: Path, timeout_s: float) -> socket.socket:
    client = socket.socket(socket.AF_UNIX)
    try:
        client.settimeout(timeout_s)
        with _address_of(state_dir / SOCKET_NAME) as address:
            client.connect(address)
    except BaseException:
        client.close()
        raise
    return client


def is_served(state_dir: Path) -> bool:
    try:
        connect(state_dir, 0).close()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True


@contextmanager
def listening(state_dir: Path) -> Iterator[socket.socket]:
    """It is made under another name, so it appears 0600 and listening, over any stale one."""
    path, draft = state_dir / SOCKET_NAME, state_dir / "control.new"
    with socket.socket(socket.AF_UNIX) as listener:
        draft.unlink(missing_ok=True)
        with _address_of(draft) as address:
            listener.bind(address)
        draft.chmod(0o600)
        listener.listen()
        ours = draft.stat()
        draft.replace(path)
        try:
            yield listener
        finally:
            with suppress(FileNotFoundError):
                if os.path.samestat(ours, path.stat()):  # Or the next pool is serving already.
                    path.unlink()


@contextmanager
def _address_of(path: Path) -> Iterator[str]:
    """A short way to the path. A chdir would do, but it would move a host's other threads too."""
    if len(os.fsencode(path)) <= MAX_ADDRESS_BYTES:
        yield str(path)
    elif os.path.isdir("/proc/self/fd"):
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(dir="/tmp") as short:
            os.symlink(path.parent, f"{short}/state")
            yield f"{short}/state/{path.name}"
