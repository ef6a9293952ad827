"""Draws the orders that the storm gives its bot."""

import random
import time
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

from scripts.experiments.chaos.journal import Entry

T = TypeVar("T")

DIRECTIVES = {"": 45, "{{slow:0.05}}": 25, "{{slow:0.3}}": 15, "{{big:9}}": 4}
TOOL_CALL = {"{{tool:sleep 0.3}}": 10}
"""A prompt can steer a turn only while a tool runs."""
NO_ANSWER = {"{{empty}}": 1}
"""Only `Demo` gets this, since a real CLI would ask the model again, which looks like a rerun."""
WHEN_BUSY = {"queue": 78, "merge": 12, "steer": 10}
CHANCES = {
    "repeat": 0.05,  # A webhook may deliver a prompt twice.
    "follow_up": 0.6,  # Prompts that are drawn one by one would seldom merge or steer.
    "suspend": 0.05,
    "file": 0.1,
    "not_before": 0.05,
    "cancel": 0.03,
    "cancel_at_once": 0.04,  # A cancel at a random time often comes too late to stop anything.
    "export": 0.02,
    "send_file": 0.08,
}
LONGEST_DELAY_S = 0.5


def draw(rng: random.Random, weights: Mapping[T, int]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


class Workload:
    """If `plain`, there are only queued prompts of text, their repeats, and suspends."""

    def __init__(self, seed: int, sessions: int, *, is_demo: bool, plain: bool) -> None:
        self.sessions = [f"s{number}" for number in range(sessions)]
        self.prompts: dict[str, Entry] = {}
        """Every `submit` order so far, by turn id."""
        self._rng, self._plain = random.Random(f"{seed} work"), plain
        self._directives = DIRECTIVES | TOOL_CALL | (NO_ANSWER if is_demo else {})
        self._follow_up: tuple[str, str] | None = None
        """The session and the `when_busy` of a prompt that could join the last one."""

    def next_prompt(self) -> Entry:
        session, directive = self._rng.choice(self.sessions), draw(self._rng, self._directives)
        if self._plain:
            return self._prompt(session, directive)
        when_busy = draw(self._rng, WHEN_BUSY)
        if self._follow_up and self._happens("follow_up"):
            session, when_busy = self._follow_up
        directive = "" if when_busy == "steer" else directive
        self._follow_up = None
        if directive in TOOL_CALL or when_busy == "merge":
            self._follow_up = session, "steer" if directive in TOOL_CALL else "merge"
        order = self._prompt(session, directive)
        order |= {"when_busy": when_busy, "file": self._happens("file")}
        if self._happens("cancel_at_once"):
            order["cancel_at_once"] = True
        if self._happens("not_before"):
            order["not_before"] = time.time() + self._rng.uniform(0, LONGEST_DELAY_S)
        return order

    def last_prompt(self, session: str) -> Entry:
        """Return a prompt for after the blows, whose answer shows what the agent remembers."""
        return self._prompt(session, "{{recall}}") | {"after_blows": True}

    def other_orders(self, open_turns: Collection[str]) -> Iterator[Entry]:
        rng = self._rng
        if self._happens("repeat"):
            yield self.prompts[f"t{rng.randrange(len(self.prompts))}"]
        for what in ["suspend"] if self._plain else ["suspend", "export", "send_file"]:
            if self._happens(what):
                yield {"do": what, "session_id": rng.choice(self.sessions)}
        place = rng.random()  # The draws must not depend on timing, or a seed would fix nothing.
        if not self._plain and self._happens("cancel") and open_turns:
            id = sorted(open_turns)[int(place * len(open_turns))]
            yield {"do": "cancel", "session_id": self.prompts[id]["session_id"], "turn_id": id}

    def _prompt(self, session: str, directive: str) -> Entry:
        id = f"t{len(self.prompts)}"
        text = "{{id:" + id + "}}" + f"{directive}{session} #{id}#"
        self.prompts[id] = {"do": "submit", "session_id": session, "turn_id": id, "prompt": text}
        return self.prompts[id]

    def _happens(self, what: str) -> bool:
        return self._rng.random() < CHANCES[what]
