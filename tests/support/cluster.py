"""Nodes and bots in processes of their own, and a proxy that can cut a node off from NATS.

Run as a program, this is a bot that prints what its sink and its approver are given, and hangs.
"""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import nats

from tests.support.operating import COMMAND, environment, started
from tests.support.waiting import until
from worker_pool import Sink
from worker_pool.cluster import Cluster

ROOT = Path(__file__).parents[2]


class NodeProcess:
    """`worker-pool serve --nats`, with its folders under `folder`. Use it with `async with`."""

    def __init__(self, url, name, folder, *flags, env=None):
        self.folder, self.state_dir, self._log = folder, folder / "state", folder / "log"
        self._words = [COMMAND, "serve", "--nats", url, "--node", folder.name, *flags]
        self._words += ["--cluster-name", name, "--state-dir", self.state_dir]
        self._words += ["--work-dir", folder / "work", "--limit", "shutdown_grace_s=0"]
        self._env = env or environment()
        folder.mkdir(exist_ok=True)

    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            await self.stop()
            raise
        return self

    async def __aexit__(self, *_):
        await self.stop(signal.SIGINT)

    @property
    def log(self):
        return self._log.read_text()

    async def start(self):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(self._words, stderr=log, env=self._env)
        await until(lambda: "serving on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    async def stop(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return await self.exit_code()

    async def exit_code(self):
        await until(lambda: self.process.poll() is not None)
        return self.process.returncode


class Proxy:
    """Carries connections to a server. `on_sent` sees each chunk from a client, and may `cut`."""

    def __init__(self, server, bytes_per_s=10**12):
        self.bytes_per_s = bytes_per_s
        self._port, self._writers, self.is_cut = server.port, set(), False
        self.on_sent = lambda data: None

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._carry, "127.0.0.1")
        self.url = f"nats://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.cut()

    def cut(self):
        self.is_cut = True
        while self._writers:
            self._writers.pop().close()

    def mend(self):
        self.is_cut = False

    async def _carry(self, reader, writer):
        async def pump(source, target, watch):
            with suppress(ConnectionError):
                while data := await source.read(min(1 << 20, self.bytes_per_s // 50)):
                    await asyncio.sleep(round(len(data) / self.bytes_per_s, 4))
                    watch(data)
                    if target.is_closing():
                        break
                    target.write(data)
            target.close()

        if self.is_cut:
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers |= {writer, far_writer}
        await asyncio.gather(
            pump(reader, far_writer, lambda data: self.on_sent(data)),
            pump(far_reader, writer, lambda _: None),
        )


async def stored_bytes(url, name):
    """Return how much the cluster keeps in JetStream, apart from its directory."""
    async with await nats.connect(url) as client:
        streams = await client.jetstream().streams_info()
    return sum(one.state.bytes for one in streams if one.config.name.startswith(f"OBJ_{name}-"))


async def prompts_run(chat):
    """Return the prompts that have reached the session's CLI, as its transcript has them."""
    reply = await chat.ask("{{recall}}")
    assert not reply.context_lost
    return [line.split(" {{")[0] for line in reply.text.splitlines() if line != "{{recall}}"]


def posted(sink):
    """Return the texts that a platform shows if it drops repeats by key. Each must be marked."""
    first = {}
    for message in sink.sent:
        assert message.key not in first or message.redelivered
        first.setdefault(message.key, message.text)
    return [text for text in first.values() if text.startswith("echo")]


@asynccontextmanager
async def hanging_bot(url, name):
    """Yield an async function that gives the bot's next line. Leaving kills the bot."""
    words, env = [sys.executable, "-m", __name__, url, name], environment({"PYTHONPATH": ROOT})
    async with started(*words, env=env, stderr=None) as process:

        async def next_line():
            return json.loads(await process.stdout.readline())

        yield next_line


async def _tell_and_hang(**facts):
    print(json.dumps(facts), flush=True)
    await asyncio.Event().wait()


class _HangingSink(Sink):
    async def send(self, message):
        await _tell_and_hang(key=message.key)


async def _run_bot(url, name):
    def approver(request):
        return _tell_and_hang(approval=request.id)

    async with Cluster(url, name=name, sink=_HangingSink(), approver=approver):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_run_bot(*sys.argv[1:]))
