"""Joins its standard input and output to a socket. A CLI runs this script as an MCP server."""

import _socket
import _thread
import os
import sys


def copy(source: int, target: int) -> None:
    """The end of either direction ends the process."""
    try:
        while data := os.read(source, 1 << 16):
            while data:
                data = data[os.write(target, data) :]
    finally:
        os._exit(0)


if __name__ == "__main__":
    folder, name = os.path.split(sys.argv[1])
    os.chdir(folder)  # The whole path may be too long for an address.
    worker = _socket.socket(_socket.AF_UNIX)  # The `socket` module would double the start's time.
    worker.connect(name)
    _thread.start_new_thread(copy, (0, worker.fileno()))
    copy(worker.fileno(), 1)
