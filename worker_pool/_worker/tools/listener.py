"""The socket at which a CLI's relays and extensions reach the worker's MCP server.

It lies in the folder of the session's gateway, which the sandbox shows. Landlock alone does not
hide it from other sessions, so only a process beneath this worker is served.
"""

import json
import os
import socket
from contextlib import suppress
from functools import partial

from bridge.tail import MAX_ROW_BYTES, Row, parse_row
from worker_pool._ipc.channel import Backlog, read_available
from worker_pool._system import processes
from worker_pool._system.sockets import address_of
from worker_pool._worker.tools.server import ToolServer

MAX_CLIENTS = 64
"""A CLI may connect once for each of its subagents."""
MAX_UNREAD_BYTES = 32 * 1024 * 1024


class _Client:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection, self.name = connection, f"socket-{connection.fileno()}"
        self.backlog, self.line = Backlog(connection.fileno()), bytearray()


class ToolListener:
    """With no path, this listens nowhere."""

    def __init__(self, path: str | None, server: ToolServer) -> None:
        self._path, self._server = path, server
        self._clients: dict[int, _Client] = {}
        self._socket: socket.socket | None = None
        self._had_client = False
        if path:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.setblocking(False)
            with address_of(path) as address:
                self._socket.bind(address)
            self._socket.listen()

    @property
    def is_deserted(self) -> bool:
        """True if every relay has gone. Not every CLI starts another, so it may have no tools."""
        return self._had_client and not self._clients and self._socket is not None

    @property
    def readers(self) -> list[int]:
        return [self._socket.fileno(), *self._clients] if self._socket else []

    @property
    def writers(self) -> list[int]:
        return [fd for fd, client in self._clients.items() if client.backlog]

    def step(self, ready: list[int] | None) -> None:
        if self._socket and (ready is None or self._socket.fileno() in ready):
            self._accept(self._socket)
        for fd, client in list(self._clients.items()):
            client.backlog.flush()
            if ready is None or fd in ready:
                self._read(fd, client)

    def close(self) -> None:
        for client in self._clients.values():
            client.connection.close()
        if self._socket and self._path:
            self._socket.close()
            with suppress(OSError):
                os.unlink(self._path)
        self._socket, self._clients = None, {}

    def _accept(self, listening: socket.socket) -> None:
        with suppress(OSError), listening.accept()[0] as connection:
            caller = processes.peer(connection)
            is_ours = caller and any(one.pid == os.getpid() for one in caller.lineage())
            if is_ours and len(self._clients) < MAX_CLIENTS:
                kept = connection.dup()
                self._clients[kept.fileno()] = _Client(kept)
                self._had_client = True

    def _read(self, fd: int, client: _Client) -> None:
        data, ended = read_available(fd)
        client.line += data
        if b"\n" in data:
            *lines, client.line = client.line.split(b"\n")
            for message in filter(None, (parse_row(bytes(line)) for line in lines)):
                self._server.take(client.name, message, partial(_send, client))
        if ended or len(client.line) > MAX_ROW_BYTES or len(client.backlog) > MAX_UNREAD_BYTES:
            self._server.forget(client.name)
            self._clients.pop(fd).connection.close()


def _send(client: _Client, message: Row) -> None:
    client.backlog.write(json.dumps(message).encode() + b"\n")
