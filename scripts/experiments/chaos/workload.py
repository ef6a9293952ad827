"""Draws the orders that the storm gives its bot."""

import itertools
import random
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

from scripts.experiments.chaos.journal import Entry

T = TypeVar("T")

DIRECTIVES = {"": 33, "{{slow:0.05}}": 25, "{{slow:0.3}}": 15, "{{big:9}}": 4}
TOOLS = {"shell": 10, "host": 6, "guarded": 6}
"""The last two are the bot's own. A prompt can steer a turn only while a tool runs."""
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
    "fork": 0.02,
    "rewind": 0.02,
    "new_session": 0.01,
}
LONGEST_DELAY_S = 0.5


def draw(rng: random.Random, weights: Mapping[T, int]) -> T:
    return rng.choices(list(weights), list(weights.values()))[0]


class Workload:
    """If `plain`, there are only queued prompts of text, their repeats, and suspends."""

    def __init__(
        self,
        seed: int,
        sessions: int,
        agent: str,
        tool_directive: Callable[[str, str], str],
        *,
        plain: bool,
        is_released: bool,
    ) -> None:
        self._names = (f"s{number}" for number in itertools.count())
        self.sessions = [next(self._names) for _ in range(sessions)]
        self.active = [*self.sessions]
        """The sessions that get prompts. A fork or a new session takes the place of one."""
        self.prompts: dict[str, Entry] = {}
        """Every `submit` order so far, by turn id."""
        self.is_released = is_released
        self._rng, self._plain = random.Random(f"{seed} work"), plain
        self._agent, self._tool_directive = agent, tool_directive
        self._directives = DIRECTIVES | TOOLS | (NO_ANSWER if agent == "demo" else {})
        self._follow_up: tuple[int, str] | None = None
        """The place in `active` and the `when_busy` of a prompt that could join the last one."""
        self._branching: set[str] = set()
        self._replied: dict[str, list[str]] = defaultdict(list)
        """For each session, the replied turns that no rewind can have taken."""
        self._rewound_before: dict[str, int] = defaultdict(int)

    def next_prompt(self) -> Entry:
        place, directive = self._rng.randrange(len(self.active)), draw(self._rng, self._directives)
        if directive in TOOLS and (self._plain or self.is_released):
            directive = "shell"
        if self._plain:
            return self._prompt(self.active[place], directive)
        when_busy = draw(self._rng, WHEN_BUSY)
        if self._follow_up and self._happens("follow_up"):
            place, when_busy = self._follow_up
        directive = "" if when_busy == "steer" else directive
        self._follow_up = None
        if directive in TOOLS:  # Of merged prompts, only the last one's tool would be called.
            when_busy, self._follow_up = "queue", (place, "steer")
        elif when_busy == "merge":
            self._follow_up = place, "merge"
        order = self._prompt(self.active[place], directive)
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
                yield {"do": what, "session_id": rng.choice(self.active)}
        place = rng.random()  # The draws must not depend on timing, or a seed would fix nothing.
        if not self._plain and self._happens("cancel") and open_turns:
            id = sorted(open_turns)[int(place * len(open_turns))]
            yield {"do": "cancel", "session_id": self.prompts[id]["session_id"], "turn_id": id}
        if not (self._plain or self.is_released):
            yield from self._branches()

    def on_replied(self, id: str) -> None:
        if int(id[1:]) >= self._rewound_before[session := self.prompts[id]["session_id"]]:
            self._replied[session].append(id)

    def on_branched(self, order: Entry) -> None:
        self._branching.remove(session := order["session_id"])
        if order["do"] == "fork":
            self._bring_in(order["id"], order["place"])
        else:
            self._rewound_before[session], self._replied[session] = len(self.prompts), []

    def _bring_in(self, session: str, place: int) -> None:
        self.sessions.append(session)
        self.active[place] = session

    def _branches(self) -> Iterator[Entry]:
        """Fork or rewind a session at one of its last three replies."""
        for what in ("fork", "rewind", "new_session"):
            if not self._happens(what):
                continue
            place, back = self._rng.randrange(len(self.active)), self._rng.randint(1, 3)
            in_turn = [*self.active[place + 1 :], *self.active[: place + 1]]
            free = [one for one in in_turn if self._replied[one] and one not in self._branching]
            if what == "new_session":
                self._bring_in(next(self._names), place)
            elif free:
                self._branching.add(free[0])
                order = {
                    "do": what,
                    "session_id": free[0],
                    "turn_id": self._replied[free[0]][-back:][0],
                }
                yield order | ({"id": next(self._names), "place": place} if what == "fork" else {})

    def _prompt(self, session: str, directive: str) -> Entry:
        id = f"t{len(self.prompts)}"
        order: Entry = {"do": "submit", "session_id": session, "turn_id": id}
        if (tool := directive) in TOOLS:
            asks = tool == "guarded" or (tool == "shell" and self._agent != "pi")
            order |= {"tool": tool, "needs_approval": asks, "is_released": self.is_released}
            directive = self._tool_directive(tool, id)
        self.prompts[id] = order | {"prompt": "{{id:" + id + "}}" + f"{directive}{session} #{id}#"}
        return self.prompts[id]

    def _happens(self, what: str) -> bool:
        return self._rng.random() < CHANCES[what]
