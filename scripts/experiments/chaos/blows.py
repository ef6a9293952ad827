"""The blows of a storm: kills, pauses, redeploys, a full disk, and a lack of descriptors."""

import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import psutil

from scripts.experiments.chaos import processes
from scripts.experiments.chaos.host import Host
from scripts.experiments.chaos.isolation import Disk
from scripts.experiments.chaos.journal import Entry, StormFolder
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
    "redeploy by SIGKILL": 6,
    "redeploy by SIGTERM": 6,
    "redeploy by close": 4,
}
"""At SIGTERM the bot detaches from its workers. A close gives their turns a short grace."""
LONGEST_S = {0.1: 70, 0.7: 28, 6.0: 2}
"""The bound on a blow's length. The longest passes the deadlines of a retiring worker."""
AIMED = 0.7
"""This share of the blows on a CLI or a worker waits for one that is in a turn. The others take
any, and so mostly fall on a start, a recovery or a retirement."""


class HostOwner(Protocol):
    host: Host

    def replace_host(self) -> None: ...


class Blows:
    """The seed fixes the kinds of blow. Where each one lands is up to the scheduler.

    A blow that finds no target waits for one. If another were drawn, most would fall on a host
    that had not yet started anything, since a host is always there.
    """

    kill_weights, other_weights = KILLS, OTHER_BLOWS

    def __init__(
        self, folder: StormFolder, seed: int, disk: Disk | None, without: tuple[str, ...]
    ) -> None:
        self.kills: Counter[str] = Counter()
        self.others: Counter[str] = Counter()
        self._busy: dict[str, float] = {}
        """The sessions that are in a turn and have not been hit in it, each with when to hit it."""
        self._last_turn_s = 0.0
        self._aims = True
        self._folder, self._disk = folder, disk
        self._kill_rng = random.Random(f"{seed} blows")
        self._other_rng = random.Random(f"{seed} other blows")
        self._aim_rng = random.Random(f"{seed} aim")
        self._weights = {
            kind: weight
            for kind, weight in self.other_weights.items()
            if (disk or kind != "full disk") and not any(word in kind for word in without)
        }
        self._kill_weights = {
            kinds: weight
            for kinds, weight in self.kill_weights.items()
            if "crashes" not in without or not {"cli", "worker"}.intersection(kinds)
        }
        self._next_kill = draw(self._kill_rng, self._kill_weights)
        self._next_other = draw(self._other_rng, self._weights)
        self._lasting: dict[object, tuple[float, Callable[[], None], Entry]] = {}
        """For each thing that is under a blow now: when that ends, how, and what to note then."""

    def watch(self, entry: Entry) -> None:
        """Learn from the journal which sessions are busy. A blow may fall anywhere in a turn."""
        match entry:
            case {"what": "state", "state": "working" | "waiting", "session_id": session}:
                delay_s = self._aim_rng.uniform(0, self._last_turn_s)
                self._busy.setdefault(session, entry["at"] + delay_s)
            case {"what": "state", "session_id": session}:
                self._busy.pop(session, None)
            case {
                "what": "ended",
                "outcome": "replied",
                "started_at": float(),
                "ended_at": float(),
            }:
                self._last_turn_s = entry["ended_at"] - entry["started_at"]
            case {"what": "opened"}:
                self._busy.clear()

    def kill(self, owner: HostOwner) -> None:
        kinds, count, began = self._next_kill, self.kills.total(), time.time()
        if "host" in kinds:
            owner.host.kill()
            self.kills["host"] += 1
        for kind in kinds:
            if kind != "host" and self._kill_one(kind):
                self.kills[kind] += 1
        if "host" in kinds:
            self._folder.note("blow", kind="killed host", began=began)
            owner.replace_host()
        if self.kills.total() > count:
            self._next_kill = draw(self._kill_rng, self._kill_weights)

    def disrupt(self, owner: HostOwner) -> None:
        """Deal a blow that lasts for a time. A redeploy is counted when its host has gone."""
        seconds = self._aim_rng.uniform(0.01, draw(self._aim_rng, LONGEST_S))
        if self._deal(self._next_other, owner.host, seconds):
            self._next_other = draw(self._other_rng, self._weights)

    def _deal(self, kind: str, host: Host, seconds: float) -> bool:
        began = time.time()
        if kind.startswith("redeploy by "):
            return host.begin_redeploy(kind.removeprefix("redeploy by "))
        if kind == "no descriptors":
            host.tell({"do": "use_up_descriptors", "seconds": seconds})
            self.others[kind] += 1  # The host notes this blow, since only it knows when it began.
        elif kind == "full disk":
            if not self._disk or self._disk in self._lasting or not self._disk.fill():
                return False
            self._keep_up(self._disk, self._disk.free, seconds, kind=kind, began=began)
        else:
            return self._pause(kind, host, seconds)
        return True

    def count(self, kind: str, began: float) -> None:
        """Count a blow that is over."""
        self._folder.note("blow", kind=kind, began=began)
        self.others[kind] += 1

    def end_those_due(self, *, all_now: bool = False) -> None:
        for target, (due, end, facts) in list(self._lasting.items()):
            if all_now or due <= time.monotonic():
                del self._lasting[target]
                with suppress(psutil.Error):
                    end()
                self._folder.note("blow", **facts)

    def _keep_up(
        self, target: object, end: Callable[[], None], seconds: float, **facts: Any
    ) -> None:
        self._lasting[target] = time.monotonic() + seconds, end, facts
        self.others[facts["kind"]] += 1

    def _kill_one(self, kind: str) -> bool:
        with suppress(psutil.Error):
            if process := self._choose(kind):
                facts = _describe(f"killed {kind}", process)
                process.kill()
                self._folder.note("blow", **facts)
                return True
        return False

    def _pause(self, kind: str, host: Host, seconds: float) -> bool:
        with suppress(psutil.Error):
            target = kind.removeprefix("paused ")
            process = psutil.Process(host.process.pid) if target == "host" else self._choose(target)
            if process and process not in self._lasting:
                facts = _describe(kind, process)
                process.suspend()
                self._keep_up(process, process.resume, seconds, **facts)
                return True
        return False

    def _choose(self, kind: str) -> psutil.Process | None:
        among = None
        if self._aims and kind != "template":
            among = {session for session, due in self._busy.items() if due <= time.time()}
            if not among:
                return None
        process = processes.choose(str(self._folder.path), kind, self._aim_rng, among)
        if process:
            self._aims = self._aim_rng.random() < AIMED
            self._busy.pop(processes.session_of(process) or "", None)
        return process


def _describe(kind: str, process: psutil.Process) -> Entry:
    facts = {"kind": kind, "began": time.time()}
    if kind.endswith(("cli", "worker")):
        return facts | {"session_id": processes.session_of(process)}
    return facts
