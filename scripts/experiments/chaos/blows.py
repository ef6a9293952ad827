"""The blows of a storm: kills, pauses, redeploys, a full disk, and a lack of descriptors."""

import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import psutil

from scripts.experiments.chaos import processes
from scripts.experiments.chaos.host import Host
from scripts.experiments.chaos.isolation import Disk
from scripts.experiments.chaos.journal import StormFolder
from scripts.experiments.chaos.workload import draw

KILLS = {
    ("cli",): 36,
    ("worker",): 42,
    ("template",): 3,
    ("host",): 3,
    ("template", "worker"): 4,
    ("worker", "cli"): 9,
    ("host", "template", "worker"): 3,
}
"""Which processes are killed together, and how many times in a hundred. Killing a host or a
template is rarer, since the start of the next template costs as much as five turns."""
OTHER_BLOWS = {
    "paused cli": 28,
    "paused worker": 32,
    "paused template": 10,
    "paused host": 10,
    "full disk": 10,
    "no descriptors": 10,
    "redeploy": 12,
}
LONGEST_S = {0.1: 70, 0.7: 28, 6.0: 2}
"""The bound on a blow's length. The longest passes the deadlines of a retiring worker."""


class HostOwner(Protocol):
    host: Host

    def replace_host(self) -> None: ...


class Blows:
    """The seed fixes the kinds of blow. Where each one lands is up to the scheduler."""

    kill_weights, other_weights = KILLS, OTHER_BLOWS

    def __init__(
        self, folder: StormFolder, seed: int, disk: Disk | None, without: tuple[str, ...]
    ) -> None:
        self.kills: Counter[str] = Counter()
        self.others: Counter[str] = Counter()
        self._folder, self._disk = folder, disk
        self._kill_rng = random.Random(f"{seed} blows")
        self._other_rng = random.Random(f"{seed} other blows")
        self._aim_rng = random.Random(f"{seed} aim")
        self._weights = {
            kind: weight
            for kind, weight in self.other_weights.items()
            if (disk or kind != "full disk") and not any(word in kind for word in without)
        }
        self._lasting: dict[object, tuple[float, Callable[[], None]]] = {}
        """For each thing that is under a blow now: when the blow ends, and how to end it."""

    def kill(self, owner: HostOwner) -> None:
        kinds = draw(self._kill_rng, self.kill_weights)
        self._folder.note("blow", kind=f"killed {'+'.join(kinds)}")
        if "host" in kinds:
            owner.host.kill()
            self.kills["host"] += 1
        for kind in kinds:
            if kind != "host" and self._kill_one(kind):
                self.kills[kind] += 1
        if "host" in kinds:
            owner.replace_host()

    def disrupt(self, owner: HostOwner) -> None:
        """Deal a blow that lasts for a time. One that finds no target is not counted."""
        kind, host = draw(self._other_rng, self._weights), owner.host
        seconds = self._other_rng.uniform(0.01, draw(self._other_rng, LONGEST_S))
        if kind == "no descriptors":
            host.tell({"do": "use_up_descriptors", "seconds": seconds})
        elif kind == "redeploy":
            host.tell({"do": "hold_approvals"})
            self._lasting[host] = time.monotonic() + seconds, lambda: _redeploy(owner)
        elif kind == "full disk":
            if not (self._disk and self._disk.fill()):
                return
            self._lasting[self._disk] = time.monotonic() + seconds, self._disk.free
        elif not self._pause(kind.removeprefix("paused "), host, seconds):
            return
        self._folder.note("blow", kind=kind, seconds=seconds)
        self.others[kind] += 1

    def end_those_due(self, *, all_now: bool = False) -> None:
        for target, (due, end) in list(self._lasting.items()):
            if all_now or due <= time.monotonic():
                del self._lasting[target]
                with suppress(psutil.Error):
                    end()

    def _kill_one(self, kind: str) -> bool:
        with suppress(psutil.Error):
            if process := self._choose(kind):
                process.kill()
                return True
        return False

    def _pause(self, kind: str, host: Host, seconds: float) -> bool:
        with suppress(psutil.Error):
            process = psutil.Process(host.process.pid) if kind == "host" else self._choose(kind)
            if process:
                process.suspend()
                self._lasting[process] = time.monotonic() + seconds, process.resume
                return True
        return False

    def _choose(self, kind: str) -> psutil.Process | None:
        return processes.choose(str(self._folder.path), kind, self._aim_rng)


def _redeploy(owner: HostOwner) -> None:
    """Replace a host that has been leaving its requests for approval open."""
    owner.host.kill()
    owner.replace_host()
