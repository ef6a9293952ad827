"""Holds the running turn's steers until the CLI can take them, and notes each before its write."""

from worker_pool._ipc.protocol import Prompt
from worker_pool._worker.drivers.base import Driver
from worker_pool._worker.lock import SessionLock
from worker_pool._worker.transcripts.expected import ExpectedTurn, checksum

MAX_STEERS_PER_TURN = 16
"""This keeps the lock file's notes small. The host runs any others after the turn."""


class SteerQueue:
    def __init__(self, driver: Driver, lock: SessionLock) -> None:
        self._driver, self._lock = driver, lock
        self.waiting: dict[str, Prompt] = {}
        """The steers that are not written yet, by their keys."""
        self.received: list[str] = []

    def add(self, prompt: Prompt) -> None:
        self.waiting[prompt.key] = prompt
        self.received.append(prompt.key)

    def withdraw(self, key: str) -> None:
        self.waiting.pop(key, None)

    def hold_back_all(self) -> None:
        """Forget the waiting steers. The next host offers them again, or runs them next."""
        self.received = [key for key in self.received if key not in self.waiting]
        self.waiting.clear()

    def end_turn(self) -> None:
        self.waiting.clear()
        self.received.clear()

    def write(self, turn: ExpectedTurn) -> None:
        """Write the waiting steers, if the CLI takes them now."""
        while self.waiting and self._driver.takes_steer and len(turn.steers) < MAX_STEERS_PER_TURN:
            prompt = self.waiting.pop(next(iter(self.waiting)))
            turn.steers[prompt.key] = checksum(prompt.text)
            self._lock.note(steers=turn.steers)
            self._driver.steer(prompt)

    def dropped(self, turn: ExpectedTurn, key: str) -> None:
        """Record that the CLI discarded a written steer."""
        if turn.steers.pop(key, None) is not None:
            self._lock.note(steers=turn.steers)

    def unwritten(self, turn: ExpectedTurn | None) -> list[str]:
        """Return the keys of the open turn's steers that certainly never reached the model."""
        return [key for key in self.received if not (turn and key in turn.steers)]
