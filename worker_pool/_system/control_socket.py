"""Binds and reaches the control socket."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from worker_pool._system.sockets import address_of

SOCKET_NAME = "control.sock"


def connect(state_dir: Path, timeout_s: float) -> socket.socket:
    client = socket.socket(socket.AF_UNIX)
    try:
        client.settimeout(timeout_s)
        with address_of(state_dir / SOCKET_NAME) as address:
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
    """Listen on the control socket for the length of the block.

    The socket is bound under another name and then renamed. So it replaces any stale one, and
    has the mode 0600 and accepts connections from the moment it appears.
    """
    path, draft = state_dir / SOCKET_NAME, state_dir / "control.new"
    with socket.socket(socket.AF_UNIX) as listener:
        draft.unlink(missing_ok=True)
        with address_of(draft) as address:
            listener.bind(address)
        draft.chmod(0o600)
        listener.listen()
        ours = draft.stat()
        draft.replace(path)
        try:
            yield listener
        finally:
            with suppress(FileNotFoundError):
                # The next pool may have replaced the socket already.
                if os.path.samestat(ours, path.stat()):
                    path.unlink()
