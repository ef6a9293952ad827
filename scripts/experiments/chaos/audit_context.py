"""Follows each conversation through its forks and rewinds, and checks what its agent could see."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from scripts.experiments.chaos.evidence import Evidence, Fault, TurnEvidence
from scripts.experiments.chaos.journal import TAG


@dataclass
class Conversation:
    ended: list[str] = field(default_factory=list)
    """Its turns in the order of their ends, beginning with those that a fork gave it."""
    remembered: set[str] = field(default_factory=set)
    """The turns that the model must see."""
    forgotten: dict[str, float] = field(default_factory=dict)
    """The turns that it must not see, each with the time by which its rewind was done."""
    may_lose: bool = False
    """True if the disk has filled during one of its turns, since it last had `context_lost`."""
    has_met_a_full_disk: bool = False

    def branch(self, turn: TurnEvidence, *, keeps_turn: bool) -> "Conversation":
        """A branch may go back to before a loss was told, and so tell it again."""
        group = {one.id for one in (turn, *turn.carried)}
        kept = [id for id in self.ended[: self.ended.index(turn.id)] if id not in group]
        kept += group if keeps_turn else ()
        remembered, forgotten = self.remembered.intersection(kept), dict(self.forgotten)
        return Conversation(kept, remembered, forgotten, *[self.has_met_a_full_disk] * 2)


def check_context(evidence: Evidence) -> Iterator[Fault]:
    conversations: dict[str, Conversation] = defaultdict(Conversation)
    inherited: dict[str, set[str]] = defaultdict(set)
    ends = [turn.entries["ended"][0] for turn in evidence.turns.values() if turn.entries["ended"]]
    for entry in sorted([*ends, *evidence.branches], key=lambda entry: entry["at"]):
        turn = evidence.turns[entry["turn_id"]]
        now = conversations[turn.session]
        if entry.get("do") == "fork":
            conversations[entry["id"]] = now.branch(turn, keeps_turn=True)
            inherited[entry["id"]] = set(conversations[entry["id"]].ended)
        elif entry.get("do") == "rewind":
            kept = now.branch(turn, keeps_turn=False)
            kept.forgotten = dict.fromkeys({*now.ended} - {*kept.ended}, entry["done_at"])
            kept.forgotten |= now.forgotten
            conversations[turn.session] = replace(kept, ended=now.ended)
        else:
            found = _check_turn(turn, now, evidence)
            yield from ((kind, f"{turn.id} {detail}") for kind, detail in found)
    for place, marks in evidence.marks_in.items():
        owner = evidence.owner(place)
        if foreign := [t for t in marks - inherited[owner] if evidence.turns[t].session != owner]:
            yield "misdirected", f"{place} is {owner}'s, and holds {sorted(foreign)[:5]}"


def _check_turn(turn: TurnEvidence, now: Conversation, evidence: Evidence) -> Iterator[Fault]:
    """A reply must have been written with every earlier replied prompt in sight, or say not."""
    now.ended.append(turn.id)
    # A CLI also writes as it starts, and after the turn before has ended.
    met_a_full_disk = evidence.was_hit(turn, "full disk", since=turn.asked["at"])
    if turn.stored["context_lost"]:
        if not (now.may_lose or met_a_full_disk or turn.was_handed_too_little):
            yield "loss", "lost its conversation's context, with no cause"
        now.remembered.clear()
        now.may_lose = False
    if met_a_full_disk:
        now.may_lose = now.has_met_a_full_disk = True
    if turn.stored["outcome"] != "replied":
        return
    if (saw := _in_sight(turn, evidence.has_model)) is not None:
        if missing := now.remembered - saw:
            yield "loss", f"ran without {sorted(missing)[:5]}, and does not say so"
            now.remembered &= saw
        if kept := [
            id for id in saw & now.forgotten.keys() if now.forgotten[id] < turn.asked["at"]
        ]:
            yield "misdirected", f"ran with {sorted(kept)[:5]}, which were rewound"
    if not turn.may_be_rewound:
        now.remembered.update(one.id for one in (turn, *turn.carried))


def _in_sight(turn: TurnEvidence, has_model: bool) -> set[str] | None:
    if has_model:
        return set(turn.requests[0]["saw"]) if turn.requests else None
    return set(TAG.findall(turn.stored["text"])) if turn.asked.get("after_blows") else None
