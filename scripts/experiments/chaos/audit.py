"""Checks what the pool said of each turn against the evidence."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from scripts.experiments.chaos.evidence import Evidence, TurnEvidence
from scripts.experiments.chaos.journal import TAG, Entry
from scripts.experiments.chaos.sink import MAX_CHARS

FAULTS = ("loss", "duplicate", "rerun", "misdirected", "survivor", "error")
Fault = tuple[str, str]


def audit(evidence: Evidence) -> Iterator[Fault]:
    for turn in evidence.turns.values():
        found = [*_check_runs(turn), *_check_address(turn), *_check_repeats(turn)]
        if turn.entries["stored"] and turn.entries["ended"]:
            found += [*_check_outcome(turn, evidence), *_check_reply(turn, evidence.has_model)]
            found += [*_check_delivery(turn), *_check_previews(turn, evidence.is_cluster)]
        elif not turn.entries["ended"]:
            found.append(("loss", "has no outcome"))
        yield from ((kind, f"{turn.id} {detail}") for kind, detail in found)
    yield from _check_context(evidence)
    yield from _check_files_out(evidence.journal["file"], evidence.journal["file settled"])
    yield from _check_the_rest(evidence)


def _check_runs(turn: TurnEvidence) -> Iterator[Fault]:
    if len(turn.written) > 1:
        yield "rerun", f"reached a CLI {len(turn.written)} times"
    if (count := sum(turn.id in request["fresh"] for request in turn.requests)) > 1:
        yield "rerun", f"was put to the model {count} times"
    for request in turn.requests[:1]:
        saw: list[str] = request["saw"]
        if twice := [id for id, count in Counter(saw).items() if count > 1]:
            yield "rerun", f"ran in a conversation that holds {twice[0]} twice"
    answered_at = [entry["at"] for entry in (*turn.requests, *turn.entries["offered"])]
    if any(at < turn.asked.get("not_before", 0) for at in answered_at):
        yield "error", "ran before its time"
    if turn.asked.get("file") and any(f"file-of-{turn.id}" not in one for one in turn.written):
        yield "loss", "reached its CLI without its file"


def _check_outcome(turn: TurnEvidence, evidence: Evidence) -> Iterator[Fault]:
    outcome = turn.stored["outcome"]
    for told in (*turn.entries["ended"], *turn.entries["archived"]):
        if (told["outcome"], told["text"]) != (outcome, turn.stored["text"]):
            yield "duplicate", f"is {outcome}, but was {told['what']} as something else"
    if turn.asked.get("after_blows") and outcome != "replied":
        yield "loss", f"came after the storm, and yet is {outcome}"
    if turn.stored["error"] == "stopped" and not _was_cancelled(turn, evidence):
        yield "loss", "was stopped, though nobody cancelled it"
    unanswered = {one["id"] for one in turn.entries["approving"]}
    unanswered -= {one["id"] for one in turn.entries["approved"]}
    if outcome == "replied" and unanswered and not _was_cancelled(turn, evidence):
        yield "loss", "went on without the answer to its request for approval"
    if outcome == "merged":
        carrier = evidence.turns.get(turn.stored["merged_into"])
        if turn.asked.get("when_busy", "queue") == "queue":
            yield "error", "was merged, though it asked to be queued"
        if not carrier or carrier.asked["session_id"] != turn.asked["session_id"]:
            yield "misdirected", f"was merged into {turn.stored['merged_into']}"
        elif carrier.stored.get("outcome") == "replied":
            seen = [id for request in carrier.requests for id in request["saw"]]
            if not (turn.written or turn.requests or turn.id in seen):
                yield "loss", f"was merged into {carrier.id}, but reached no CLI"


def _was_cancelled(turn: TurnEvidence, evidence: Evidence) -> bool:
    """A steer may also end with the cancelled turn that it was passed to."""
    began, ended = turn.asked["at"], turn.entries["ended"][0]["at"]
    cancels = [order for order in evidence.journal["ordered"] if order["do"] == "cancel"]
    cancels += [order for order in evidence.journal["asked"] if order.get("cancel_at_once")]
    for order in cancels:
        if order["session_id"] != turn.asked["session_id"]:
            continue
        if (target := evidence.turns[order["turn_id"]]) is turn or target.carrier is turn:
            return True
        overlaps = order["at"] < ended and any(e["at"] > began for e in target.entries["ended"])
        if turn.asked.get("when_busy") == "steer" and overlaps:
            return True
    return False


def _check_reply(turn: TurnEvidence, has_model: bool) -> Iterator[Fault]:
    """A reply must hold every answer in the transcript, and nothing that the model did not say."""
    outcome, text = turn.stored["outcome"], turn.stored["text"]
    if turn.carrier:
        return
    group = [turn, *turn.carried]
    written = [answer for one in group for answer in one.answers]
    if any(answer.strip() not in text for answer in written):
        yield "loss", f"is {outcome} ({turn.stored['error']}), without an answer that its CLI wrote"
    said = [request["answer"] or "" for one in group for request in one.requests]
    for answer in sorted(said if has_model else written, key=len, reverse=True):
        text = text.replace(answer.strip(), "", 1)
    if text.strip():
        yield "misdirected", f"has a reply that its CLI did not give it: {text[-60:]!r}"


def _check_address(turn: TurnEvidence) -> Iterator[Fault]:
    session = turn.asked["session_id"]
    for what in ("offered", "ended", "previewed", "discarded"):
        for told in turn.entries[what]:
            address = told["session_id"], told["route"], told["metadata"]
            if address != (session, f"to-{session}", turn.id):
                yield "misdirected", f"was {what} to {address}"


def _by_part(turn: TurnEvidence) -> list[list[Entry]]:
    parts: dict[int, list[Entry]] = defaultdict(list)
    for offer in turn.entries["offered"]:
        parts[offer["part"]].append(offer)
    return list(parts.values())


def _check_repeats(turn: TurnEvidence) -> Iterator[Fault]:
    for offers in _by_part(turn):
        for before, after in pairwise(offers):
            if (before["key"], before["text"]) != (after["key"], after["text"]):
                yield "duplicate", "was sent again as another message"
            elif before["fate"] != "busy" and not after["redelivered"]:
                yield "duplicate", "was sent again, and not marked so"


def _check_delivery(turn: TurnEvidence) -> Iterator[Fault]:
    parts = _by_part(turn)
    if "".join(offers[0]["text"] for offers in parts) != turn.stored["text"]:
        yield "loss", "was not offered to the sink whole and in order"
    if any(len(offers[0]["text"]) > MAX_CHARS for offers in parts):
        yield "loss", "was offered in a piece that the platform would refuse as too long"
    for offers, status in zip(parts, turn.stored["statuses"], strict=False):
        if status == "sent" and all(offer["fate"] != "posts" for offer in offers):
            yield "loss", "counts as sent, though the platform never took it"


def _check_previews(turn: TurnEvidence, is_cluster: bool) -> Iterator[Fault]:
    """A preview is excused if its host may have been killed before it had stored the id."""
    removed = {one["platform_id"] for one in turn.entries["discarded"]}
    removed |= {one["replaces"] for one in turn.entries["offered"] if one["fate"] == "posts"}
    # In a cluster the id is stored by a node, whose death the bot does not see.
    survivor = None if is_cluster else turn.entries["ended"][-1]["host"]
    shown = turn.entries["previewed"]
    if {one["id"] for one in shown if one["platform_id"] or one["host"] == survivor} - removed:
        yield "duplicate", "has a preview that was neither replaced nor discarded"


def _check_context(evidence: Evidence) -> Iterator[Fault]:
    """Each reply must have been written with every earlier replied prompt in sight, or say not."""
    disk_filled = any(blow["kind"] == "full disk" for blow in evidence.journal["blow"])
    expected: dict[str, set[str]] = defaultdict(set)
    for id in dict.fromkeys(entry["turn_id"] for entry in evidence.journal["ended"]):
        if (turn := evidence.turns.get(id)) is None:
            continue
        earlier = expected[turn.asked["session_id"]]
        if turn.stored["context_lost"]:
            earlier.clear()
            if not disk_filled:
                yield "loss", f"{id} lost its conversation's context"
        if turn.stored["outcome"] != "replied":
            continue
        if (saw := _in_sight(turn, evidence.has_model)) is not None and earlier - saw:
            yield "loss", f"{id} ran without {sorted(earlier - saw)[:5]}, and does not say so"
            earlier &= saw
        earlier.update(one.id for one in (turn, *turn.carried))


def _in_sight(turn: TurnEvidence, has_model: bool) -> set[str] | None:
    if has_model:
        return set(turn.requests[0]["saw"]) if turn.requests else None
    return set(TAG.findall(turn.stored["text"])) if turn.asked.get("after_blows") else None


def _check_files_out(offers: list[Entry], settled: list[Entry]) -> Iterator[Fault]:
    """A file's name begins with its session's id, and no two files have the same name."""
    keys: dict[str, str] = {}
    for offer in offers:
        name = offer["name"]
        if not offer["is_whole"]:
            yield "loss", f"{name} was offered without its bytes"
        if offer["route"] != f"to-{name.partition('-')[0]}":
            yield "misdirected", f"{name} was offered to {offer['route']}"
        if name in keys and not (offer["redelivered"] and offer["key"] == keys[name]):
            yield "duplicate", f"{name} was sent again, and not marked so"
        keys[name] = offer["key"]
    for entry in settled:
        if entry["name"] not in keys:
            yield "loss", f"{entry['name']} is {entry['status']}, but was never offered"


def _check_the_rest(evidence: Evidence) -> Iterator[Fault]:
    journal = evidence.journal
    replied = [turn for turn in evidence.turns.values() if turn.stored.get("outcome") == "replied"]
    if sum(bool(turn.written) for turn in replied) * 2 < len(replied) or (
        replied and not any(turn.answers for turn in replied)
    ):
        yield "error", "the transcripts hold few of the turns, so the audit may be misreading them"
    for entry in (*journal["offered"], *journal["ended"]):
        if entry["turn_id"] not in evidence.turns:
            yield "misdirected", f"nobody asked for {entry['turn_id']}"
    for name, sessions in evidence.sessions_in.items():
        if len(sessions) > 1:
            yield "misdirected", f"{name} holds {sorted(sessions)}"
    for session in evidence.overlaps:
        yield "survivor", f"a CLI of {session} started beside the last one's processes"
    for entry in journal["raised"]:
        yield "error", f"{entry['do']} raised {entry['trace'].splitlines()[-1]}"
