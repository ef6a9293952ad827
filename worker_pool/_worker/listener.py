"""The socket at which a worker whose host has gone waits for the next one."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from worker_pool._ipc.beside_lock import socket_path
from worker_pool._ipc.channel import Channel
from worker_pool._ipc.frames import FRAME_ERRORS
from worker_pool._ipc.protocol import Attach
from worker_pool._records import record
from worker_pool._system import callers, files, processes
from worker_pool._system.processes import Process
from worker_pool._system.sockets import address_of


@record
class Caller:
    channel: Channel
    process: Process


class HostListener:
    """The socket exists only meanwhile, so a tool that copies a live state folder meets none.

    If it can't be made, as on a full disk, the worker finishes alone.
    """

    def __init__(self, lock_path: str, accepts: Callable[[Attach], bool]) -> None:
        self._accepts = accepts
        self._path = socket_path(lock_path)
        self._state_dir = os.path.dirname(os.path.dirname(lock_path))
        self._socket: socket.socket | None = None
        self._caller: Caller | None = None
        """The latest caller, until it has sent its `Attach`."""
        try:
            files.discard(self._path)
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.setblocking(False)
            with address_of(self._path) as address:
                self._socket.bind(address)
            os.chmod(self._path, 0o600)
            self._socket.listen()
        except OSError:
            self.close()

    @property
    def readers(self) -> list[int]:
        listening = [self._socket.fileno()] if self._socket else []
        return listening + ([self._caller.channel.fd] if self._caller else [])

    def take(self, ready: list[int]) -> tuple[Caller, Attach] | None:
        """Return a host that has asked to attach, and is accepted."""
        if self._socket and self._socket.fileno() in ready:
            self._accept(self._socket)
        if (caller := self._caller) is None:
            return None
        with suppress(*FRAME_ERRORS):
            match caller.channel.receive():
                case [Attach() as attach] if self._accepts(attach):
                    self._caller = None
                    return caller, attach
                case [] if not caller.channel.ended:
                    return None
        self._hang_up()
        return None

    def close(self) -> None:
        self._hang_up()
        if self._socket:
            self._socket.close()
            self._socket = None
            with suppress(OSError):
                os.unlink(self._path)

    def _accept(self, listening: socket.socket) -> None:
        try:
            connection, _ = listening.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # The caller would stay in the queue, and wake this worker without end.
            self.close()
            return
        with connection, suppress(OSError):
            # An agent with no sandbox can reach the socket, and could allow its own tool calls.
            is_agent = callers.is_from_an_agent(connection, self._state_dir)
            if not is_agent and (process := processes.peer(connection)):
                self._hang_up()
                self._caller = Caller(Channel(connection.detach(), by_name=True), process)

    def _hang_up(self) -> None:
        if self._caller:
            os.close(self._caller.channel.fd)
            self._caller = None
