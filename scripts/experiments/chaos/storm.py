"""Keeps a host under load, and spreads blows over its turns."""

import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil

from scripts.experiments.chaos import processes
from scripts.experiments.chaos.blows import Blows
from scripts.experiments.chaos.bot import BotSettings
from scripts.experiments.chaos.host import Host
from scripts.experiments.chaos.journal import Entry, JsonLines
from scripts.experiments.chaos.workload import Workload

OPEN_TURNS_PER_SESSION = 2
MOST_TURNS_PER_TARGET = 10
STALL_S = 90
STEP_S = 0.01
REPEATED = ("fork", "rewind", "export", "drain", "read_archives")
"""These orders are given to each new host, until one has carried them out."""
LAST_EXIT_S = 2
"""An earlier host's template exits only after its last worker, so it may need this long."""


class Stalled(Exception):
    """The storm can't go on, as its host has exited or its turns no longer end."""


@dataclass(frozen=True)
class Targets:
    turns: int
    kills: int
    other_blows: int
    upgrade: str | None = None
    """How the released version's host goes, after half of the turns."""


class Storm:
    def __init__(self, settings: BotSettings, seed: int, workload: Workload, blows: Blows) -> None:
        self._settings, self._folder, self._seed = settings, settings.folder, seed
        self._workload, self.blows = workload, blows
        self._awaited: dict[str, set[str]] = {"accepted": set(), "ended": set(), "stored": set()}
        """For each kind of journal entry, the turns that have yet to get it."""
        self._undone: dict[int, Entry] = {}
        self._order_numbers = itertools.count()
        self._upgrades, self._redeploy_began = False, 0.0
        self._progress_at = time.monotonic()
        self._journal = JsonLines(self._folder.journal)
        self._host_numbers = itertools.count(1)
        self.host = Host(settings, f"{seed} host")

    def run(self, targets: Targets, show: Callable[[int, int], None]) -> None:
        """Spread the blows evenly over the turns, until every target is reached."""
        open_turns, blows = self._awaited["ended"], self.blows
        while True:
            self._step()
            ended = len(self._workload.prompts) - len(open_turns)
            kills, others = blows.kills.total(), blows.others.total()
            if ended >= targets.turns and kills >= targets.kills and others >= targets.other_blows:
                return
            while len(open_turns) < OPEN_TURNS_PER_SESSION * len(self._workload.active):
                self._ask(self._workload.next_prompt())
                for order in self._workload.other_orders(open_turns - self._awaited["accepted"]):
                    self._order(order)
            if ended > MOST_TURNS_PER_TARGET * max(targets.turns, targets.kills):
                raise Stalled(f"after {ended} turns, only {kills + others} blows had a target")
            share = min(1, ended / targets.turns)
            if targets.upgrade and self._settings.is_released and share >= 0.5:
                self._upgrades |= self.host.begin_redeploy(targets.upgrade)
                continue
            if kills < targets.kills * share:
                blows.kill(self)
                show(ended, kills + others)
            if others < targets.other_blows * share:
                blows.disrupt(self)

    def finish(self) -> None:
        """Let every turn end, ask each session once more, and have the pool say what it stored."""
        self.blows.end_those_due(all_now=True)
        self._wait_for_all("ended")
        while self._undone or self.host.redeploy:
            self._step()
        for session in self._workload.sessions:
            self._ask(self._workload.last_prompt(session))
        self._wait_for_all("ended")
        for id, order in self._workload.prompts.items():
            self.host.tell({"do": "report", "session_id": order["session_id"], "turn_id": id})
        self._wait_for_all("stored")
        self._order({"do": "read_archives"})
        while self._undone:
            self._step()

    def close(self) -> list[str]:
        """Close the pool. Describe the processes that are left, and kill them."""
        self.blows.end_those_due(all_now=True)
        described = [] if self.host.close(STALL_S) else ["the host, whose pool did not close"]
        deadline = time.monotonic() + LAST_EXIT_S
        while (left := processes.marked(str(self._folder.path))) and time.monotonic() < deadline:
            time.sleep(STEP_S)
        for process in left:
            with suppress(psutil.Error):
                described.append(f"{process.pid} {' '.join(process.cmdline())}")
                process.kill()
        return described

    def replace_host(self) -> None:
        """Repeat only the prompts that were not accepted. The pool must remember the others."""
        self._read_journal()
        if self._upgrades and self._settings.is_released:
            self._settings = replace(self._settings, is_released=False)
            self._workload.is_released = False
            self._folder.note("upgraded", open_turns=len(self._awaited["ended"]))
        self.host = Host(self._settings, f"{self._seed} host {next(self._host_numbers)}")
        for id in sorted(self._awaited["accepted"], key=lambda id: int(id[1:])):
            self.host.tell(self._workload.prompts[id])
        for order in self._undone.values():
            self.host.tell(order)

    def _ask(self, order: Entry) -> None:
        self._folder.note("asked", **order)
        for turns in self._awaited.values():
            turns.add(order["turn_id"])
        self.host.tell(order)

    def _order(self, order: Entry) -> None:
        if order["do"] in REPEATED:
            order["number"] = next(self._order_numbers)
            self._undone[order["number"]] = order
        self._folder.note("ordered", **order)
        self.host.tell(order)

    def _wait_for_all(self, what: str) -> None:
        while self._awaited[what]:
            self._step()

    def _step(self) -> None:
        time.sleep(STEP_S)
        self.blows.end_those_due()
        code = self.host.process.exitcode
        self._read_journal()
        if code is not None:
            if not (how := self.host.redeploy) or code != (-9 if how == "SIGKILL" else 0):
                raise Stalled(f"the host exited by itself, with code {code}")
            self.blows.count(f"redeploy by {how}", self._redeploy_began)
            self.host.kill()
            self.replace_host()
        if time.monotonic() > self._progress_at + STALL_S:
            self.host.kill()
            waiting = [*sorted(self._awaited["ended"]), *self._undone.values()]
            raise Stalled(f"for {STALL_S} s none of these ended: {waiting}")

    def _read_journal(self) -> None:
        for entry in self._journal.read():
            self.blows.watch(entry)
            self._take_note(entry)

    def _take_note(self, entry: Entry) -> None:
        if entry.get("turn_id") in self._awaited.get(entry["what"], ()):
            self._awaited[entry["what"]].remove(entry["turn_id"])
            self._progress_at = time.monotonic()
            if entry["what"] == "ended" and entry["outcome"] == "replied":
                self._workload.on_replied(entry["turn_id"])
        elif entry["what"] == "archived":
            self._progress_at = time.monotonic()
        elif entry["what"] == "redeploying":
            self._redeploy_began = entry["at"]
        elif entry["what"] == "done" and (order := self._undone.pop(entry["number"], None)):
            self._on_done(order)

    def _on_done(self, order: Entry) -> None:
        if order["do"] in ("fork", "rewind"):
            self._workload.on_branched(order)
