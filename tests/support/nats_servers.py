"""Real NATS servers on loopback, which can be killed and started again on the same ports."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

UNPACKED = Path(__file__).parents[2] / ".clis" / "bin"
PROGRAM = shutil.which("nats-server") or shutil.which("nats-server", path=UNPACKED)
MISSING = "nats-server is not on the PATH, and scripts/test could not unpack Debian's package"
START_TIMEOUT_S = 30


class NatsServer:
    def __init__(self, folder: Path, port: int, arguments: list[str]) -> None:
        self.folder, self.port, self.url = folder, port, f"nats://127.0.0.1:{port}"
        self.store = folder / "store"
        self._arguments = ["-js", "-a", "127.0.0.1", "-p", str(port), "-sd", str(self.store)]
        self._arguments += arguments
        folder.mkdir(parents=True)

    def start(self) -> None:
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen([PROGRAM or "", *self._arguments], stderr=log)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not self._accepts():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            assert time.monotonic() < deadline, "nats-server did not start"
            time.sleep(0.01)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _accepts(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def free_ports(count: int) -> list[int]:
    """These lie below the ephemeral range, so no connection takes one while its server is down."""
    ports: list[int] = []
    with ExitStack() as stack:
        while len(ports) < count:
            port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
            try:
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            except OSError:
                continue
            ports.append(port)
    return ports


@contextmanager
def running(
    folder: Path, count: int = 1, *, config: Path | None = None
) -> Iterator[list[NatsServer]]:
    """Yield a list of servers. Several of them form one NATS cluster."""
    ports = free_ports(2 * count)
    servers: list[NatsServer] = []
    routes = [f"nats://127.0.0.1:{port}" for port in ports[count:]]
    with ExitStack() as stack:
        for number in range(count):
            arguments = ["-c", str(config)] if config else []
            if count > 1:
                arguments += ["-n", f"n{number}", "--cluster_name", "test"]
                arguments += ["--cluster", routes[number], "--routes", ",".join(routes)]
            servers.append(
                server := NatsServer(folder / f"nats-{number}", ports[number], arguments)
            )
            server.start()
            stack.callback(server.kill)
        yield servers
