"""Checks what the pool said of each turn against the journal and the CLIs' own transcripts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from scripts.experiments.chaos.record import Entry, Follower, Site

FAULTS = ("loss", "duplicate", "rerun", "misdirected", "survivor")
Fault = tuple[str, str]


@dataclass
class Turn:
    """All that is known of one prompt."""

    asked: Entry
    offers: list[Entry] = field(default_factory=list)
    endings: list[Entry] = field(default_factory=list)
    stored: Entry | None = None
    runs: int = 0
    answer: str | None = None
    """What the CLI wrote as its final text, if it got that far."""


class Audit:
    def __init__(self, site: Site) -> None:
        self.turns: dict[str, Turn] = {}
        self.faults: list[Fault] = []
        self._read_journal(site)
        self._read_transcripts(site)
        for id, turn in self.turns.items():
            found = [*_check_outcome(turn), *_check_address(turn), *_check_delivery(turn)]
            self.faults += [(kind, f"{id} {detail}") for kind, detail in found]
        for session in site.overlaps.read_text().split():
            self.faults.append(("survivor", f"a CLI of {session} started beside the last one's"))

    def outcomes(self) -> Counter[str]:
        return Counter(turn.stored["outcome"] for turn in self.turns.values() if turn.stored)

    def sends(self) -> Counter[str]:
        offers = [offer for turn in self.turns.values() for offer in turn.offers]
        again = ["offered again after a restart" for offer in offers if offer["redelivered"]]
        return Counter([*(offer["fate"] for offer in offers), *again])

    def _read_journal(self, site: Site) -> None:
        for entry in Follower(site.journal).read():
            if entry["what"] == "asked":
                self.turns[entry["turn_id"]] = Turn(entry)
            elif (turn := self.turns.get(entry["turn_id"])) is None:
                self.faults.append(("misdirected", f"nobody asked for {entry['turn_id']}"))
            elif entry["what"] == "offered":
                turn.offers.append(entry)
            elif entry["what"] == "ended":
                turn.endings.append(entry)
            elif entry["what"] == "stored":
                turn.stored = entry

    def _read_transcripts(self, site: Site) -> None:
        for path in site.state_dir.glob("transcripts/**/*.jsonl"):
            turn, sessions = None, set()
            for row in Follower(path).read():
                content = row["message"]["content"]
                if row.get("promptSource"):
                    turn = self.turns[content.split()[-1]]  # A notice may come before it.
                    turn.runs += 1
                    sessions.add(turn.asked["session_id"])
                elif turn and row["message"].get("stop_reason") == "end_turn":
                    turn.answer = content[0]["text"]
            if len(sessions) > 1:
                self.faults.append(("misdirected", f"{path.name} holds {sorted(sessions)}"))


def _check_outcome(turn: Turn) -> Iterator[Fault]:
    if turn.runs > 1:
        yield "rerun", f"reached a CLI {turn.runs} times"
    if not (turn.stored and turn.endings):
        yield "loss", "has no outcome"
        return
    outcome, text = turn.stored["outcome"], turn.stored["text"]
    if any((told["outcome"], told["text"]) != (outcome, text) for told in turn.endings):
        yield "duplicate", "has two different outcomes"
    if outcome != "replied" and turn.answer is not None:
        yield "loss", f"was answered by its CLI, and yet is {outcome}"
    elif outcome != "replied" and turn.asked["calm"]:
        yield "loss", f"came after the storm, and yet is {outcome}"
    if outcome == "replied" and text != turn.answer:
        yield "misdirected", "has a reply that its CLI did not give it"
    if turn.stored["context_lost"]:
        yield "loss", "lost its conversation's context"


def _check_address(turn: Turn) -> Iterator[Fault]:
    session, id = turn.asked["session_id"], turn.asked["turn_id"]
    for told in (*turn.offers, *turn.endings):
        if (told["session_id"], told["route"], told["metadata"]) != (session, f"to-{session}", id):
            yield "misdirected", f"went to {told['route']}"


def _check_delivery(turn: Turn) -> Iterator[Fault]:
    parts: dict[int, list[Entry]] = defaultdict(list)
    for offer in turn.offers:
        parts[offer["part"]].append(offer)
    for offers in parts.values():
        for before, after in pairwise(offers):
            if (before["key"], before["text"]) != (after["key"], after["text"]):
                yield "duplicate", "was sent again as another message"
            elif before["fate"] != "busy" and not after["redelivered"]:
                yield "duplicate", "was sent again, and not marked so"
    if turn.stored is None:
        return
    if "".join(offers[0]["text"] for offers in parts.values()) != turn.stored["text"]:
        yield "loss", "was not offered to the sink whole and in order"
    for offers, status in zip(parts.values(), turn.stored["statuses"], strict=False):
        if status == "sent" and all(offer["fate"] != "posts" for offer in offers):
            yield "loss", "counts as sent, though the platform never took it"
