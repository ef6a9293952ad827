"""Gathers all that the journal, the model and the transcripts say of each turn."""

import math
import os
import sqlite3
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from scripts.experiments.chaos import transcripts
from scripts.experiments.chaos.journal import (
    ECHOED_TAG,
    HANDED_OVER,
    TAG,
    Entry,
    JsonLines,
    StormFolder,
    marks,
)

Fault = tuple[str, str]
LEFT_OUT = "as it was too long"
"""A hand-over ends with these words if the history did not fit."""


@dataclass
class TurnEvidence:
    asked: Entry
    entries: defaultdict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    """The journal's other entries about this turn, by their `what`."""
    written: list[str] = field(default_factory=list)
    """Each prompt row of a transcript that holds this prompt."""
    answers: list[str] = field(default_factory=list)
    """The final answers that follow this prompt in a transcript."""
    requests: list[Entry] = field(default_factory=list)
    """The requests to the model in which this prompt was the newest."""
    carried: list["TurnEvidence"] = field(default_factory=list)
    """The turns that were merged into this one, or joined it and were cancelled too late."""
    carrier: "TurnEvidence | None" = None
    follows: "TurnEvidence | None" = None
    """The turn whose prompt comes before this one's in the transcript."""
    commands_run: int = 0
    may_be_rewound: bool = False
    was_handed_too_little: bool = False
    """True if the storm had branched its conversation, which was then too long to hand over."""

    @property
    def id(self) -> str:
        return str(self.asked["turn_id"])

    @property
    def session(self) -> str:
        return str(self.asked["session_id"])

    @property
    def tool_runs(self) -> int:
        return self.commands_run + len(self.entries["called"])

    @property
    def ended_at(self) -> float:
        """The released version does not say when a turn ended."""
        told_at = min((entry["at"] for entry in self.entries["ended"]), default=math.inf)
        return float(self.stored.get("ended_at") or told_at)

    @property
    def stored(self) -> Entry:
        """The outcome that the pool gave after the storm, or else the last that it announced."""
        return (self.entries["stored"] or self.entries["ended"] or [{}])[-1]


class Evidence:
    def __init__(self, agent: str, folder: StormFolder, *, is_cluster: bool = False) -> None:
        self.has_model, self.is_cluster = agent != "demo", is_cluster
        self.turns: dict[str, TurnEvidence] = {}
        self.journal: defaultdict[str, list[Entry]] = defaultdict(list)
        self.marks_in: dict[str, set[str]] = {}
        """For each session's folder and each request to the model, the turns that it names."""
        self._owners: dict[str, str] = {}
        self.overlaps = folder.overlaps.read_text().split()
        self.moves = folder.host_log.read_text().count(" has moved here ") if is_cluster else 0
        self._blows: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in JsonLines(folder.journal).read():
            self._add_entry(entry)
        done = {entry["number"]: entry["at"] for entry in reversed(self.journal["done"])}
        self.branches = [
            order | {"done_at": done.get(order["number"], math.inf)}
            for order in self.journal["ordered"]
            if order["do"] in ("fork", "rewind")
        ]
        self._cancels = [order for order in self.journal["ordered"] if order["do"] == "cancel"]
        self._cancels += [order for order in self.journal["asked"] if order.get("cancel_at_once")]
        self._mark_rewound()
        for id in folder.commands_run.read_text().split():
            self.turns[id].commands_run += 1
        for state_dir in (*folder.disk.glob("state"), *folder.disk.glob("*/state")):
            self._owners |= _sessions_by_folder(state_dir)
            for path in state_dir.glob("sessions/*"):
                self._add_folder(agent, path)
        for turn in self.turns.values():
            if carrier := self._find_carrier(turn):
                turn.carrier = carrier
                carrier.carried.append(turn)

    def owner(self, place: str) -> str:
        """Return a folder's session, or else that of the place's newest turn."""
        newest = max(self.marks_in[place], key=lambda id: int(id[1:]))
        return self._owners.get(place, self.turns[newest].session)

    def was_hit(self, turn: TurnEvidence, *kinds: str, since: float | None = None) -> bool:
        """Return whether a blow whose name begins in one of these ways fell while it ran."""
        began, ended = since or turn.stored.get("started_at") or turn.asked["at"], turn.ended_at
        return any(
            blow["began"] < ended
            and began < blow["at"]
            and blow.get("session_id") in (None, turn.session)
            for kind, blows in self._blows.items()
            if kind.startswith(kinds)
            for blow in blows
        )

    def cli_began(self, turn: TurnEvidence) -> float | None:
        """Return when its session last started a CLI before the turn began."""
        began = turn.stored.get("started_at") or turn.ended_at
        states = (one for one in self.journal["state"] if one["session_id"] == turn.session)
        starts = (one["at"] for one in states if one["state"] == "starting" and one["at"] < began)
        return max(starts, default=None)

    def was_cancelled(self, turn: TurnEvidence) -> bool:
        """A steer may also end with the cancelled turn that it was passed to."""
        began, ended = turn.asked["at"], turn.entries["ended"][0]["at"]
        for order in self._cancels:
            if order["session_id"] != turn.session:
                continue
            if (target := self.turns[order["turn_id"]]) is turn or target.carrier is turn:
                return True
            overlaps = order["at"] < ended and any(e["at"] > began for e in target.entries["ended"])
            if turn.asked.get("when_busy") == "steer" and overlaps:
                return True
        return False

    def _mark_rewound(self) -> None:
        """A rewind takes the prompts that are ahead of it, and the storm can't tell which are."""
        for order in (one for one in self.branches if one["do"] == "rewind"):
            first = self.turns[order["turn_id"]]
            since = first.entries["ended"][0]["at"]
            for turn in self.turns.values():
                if turn.session == first.session and turn.asked["at"] < order["done_at"]:
                    is_later = all(entry["at"] >= since for entry in turn.entries["ended"][:1])
                    turn.may_be_rewound |= is_later or turn.stored["merged_into"] == first.id

    def _find_carrier(self, turn: TurnEvidence) -> TurnEvidence | None:
        """A cancel can't take back a steer that the CLI has read, so its turn answers it."""
        if (turn.asked.get("when_busy"), turn.stored.get("error")) != ("steer", "stopped"):
            return self.turns.get(turn.stored.get("merged_into") or "")
        before = turn.follows and (self._find_carrier(turn.follows) or turn.follows)
        reply = before.stored.get("text", "") if before else ""
        said = [f"#{turn.id}#", *filter(None, (request["answer"] for request in turn.requests))]
        return before if any(words.strip() in reply for words in said) else None

    def _add_entry(self, entry: Entry) -> None:
        self.journal[entry["what"]].append(entry)
        if entry["what"] == "asked":
            self.turns[entry["turn_id"]] = TurnEvidence(entry)
        elif entry["what"] == "blow":
            self._blows[entry["kind"]].append(entry)
        elif entry["what"] == "redeploying":  # It never counts as a blow if a kill cuts it short.
            self._blows[f"began to go by {entry['how']}"].append(entry | {"began": entry["at"]})
        elif entry["what"] == "model read" and entry["marks"]:
            self.marks_in[f"the request at {entry['at']}"] = set(entry["marks"])
        elif entry["what"] == "request" and entry["saw"]:
            self.turns[entry["saw"][-1]].requests.append(entry)
        elif turn := self.turns.get(entry.get("turn_id", "")):
            turn.entries[entry["what"]].append(entry)

    def _add_folder(self, agent: str, folder: Path) -> None:
        found = set()
        for parent, _, names in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                found |= marks(os.fsencode(path.name))
                if path.is_file() and not path.is_symlink():
                    found |= marks(path.read_bytes())
        if found:
            self.marks_in[str(folder)] = found
            for rows in transcripts.read_all(agent, folder):
                self._add_transcript(rows, self.owner(str(folder)))

    def _add_transcript(self, rows: list[transcripts.Said], session: str) -> None:
        """A fork's copies of its parent's rows are passed over."""
        turn: TurnEvidence | None = None
        for kind, text in rows:
            if kind == "prompt":
                own_words = HANDED_OVER.sub("", text)
                for id in TAG.findall(own_words):
                    before, turn = turn, self.turns[id]
                    if turn.session == session:
                        turn.follows = None if turn.written else before
                        turn.written.append(own_words)
                        turn.was_handed_too_little = LEFT_OUT in text and self._branched(turn)
            elif kind == "tool result":
                if turn and turn.session == session and turn.asked.get("tool") == "shell":
                    turn.commands_run += text == "allow"
            elif text and (turn := self._answered(text, turn)) and turn.session == session:
                turn.answers.append(text)

    def _branched(self, turn: TurnEvidence) -> bool:
        return any(
            order.get("id", order["session_id"]) == turn.session and order["at"] < turn.ended_at
            for order in self.branches
        )

    def _answered(self, answer: str, last_prompt: TurnEvidence | None) -> TurnEvidence | None:
        """An echo names its prompt, whose own row a full disk may have cost."""
        tags = [] if TAG.search(answer) else ECHOED_TAG.findall(answer)
        return self.turns[tags[-1]] if tags else last_prompt


def _sessions_by_folder(state_dir: Path) -> dict[str, str]:
    """Only the store can tell a fork that has had no prompt from its parent."""
    uri = f"{(state_dir / 'pool.db').as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
        rows = db.execute("SELECT number, id FROM sessions")
        return {f"{state_dir}/sessions/{number}": id for number, id in rows}
    return {}
