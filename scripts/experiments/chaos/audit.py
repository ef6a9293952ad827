"""Checks what the pool said of each turn against the evidence."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from scripts.experiments.chaos.audit_context import check_context
from scripts.experiments.chaos.audit_tools import check_tool
from scripts.experiments.chaos.evidence import Evidence, Fault, TurnEvidence
from scripts.experiments.chaos.journal import ECHOED_TAG, Entry
from scripts.experiments.chaos.sink import MAX_CHARS

FAULTS = ("loss", "duplicate", "rerun", "misdirected", "survivor", "decision", "error")
KILLS_OF_ITS_OWN = ("killed cli", "killed worker")
CAUSES = {
    "crashed": (*KILLS_OF_ITS_OWN, "full disk"),
    "start_failed": (*KILLS_OF_ITS_OWN, "killed template", "no descriptors", "full disk"),
    "shutdown": ("redeploy by close", "began to go by close"),
}
"""The blows that can explain each error. A turn must outlive the death of its host."""


def audit(evidence: Evidence) -> Iterator[Fault]:
    for turn in evidence.turns.values():
        found = [*_check_runs(turn), *_check_address(turn), *_check_repeats(turn)]
        if turn.entries["stored"] and turn.entries["ended"]:
            found += [*_check_outcome(turn, evidence), *_check_reply(turn, evidence.has_model)]
            found += [*_check_delivery(turn), *_check_previews(turn, evidence.is_cluster)]
            found += check_tool(turn, evidence)
        elif not turn.entries["ended"]:
            found.append(("loss", "has no outcome"))
        yield from ((kind, f"{turn.id} {detail}") for kind, detail in found)
    yield from check_context(evidence)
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
    if turn.stored["error"] == "stopped" and not evidence.was_cancelled(turn):
        yield "loss", "was stopped, though nobody cancelled it"
    elif (error := turn.stored["error"]) not in (None, "stopped") and not _was_hit(turn, evidence):
        yield "loss", f"ended with {error}, and no blow explains that"
    if outcome == "merged":
        carrier = evidence.turns.get(turn.stored["merged_into"])
        if turn.asked.get("when_busy", "queue") == "queue":
            yield "error", "was merged, though it asked to be queued"
        if not carrier or carrier.asked["session_id"] != turn.asked["session_id"]:
            yield "misdirected", f"was merged into {turn.stored['merged_into']}"
        elif carrier.stored.get("outcome") == "replied":
            seen = [id for request in carrier.requests for id in request["saw"]]
            if not (turn.written or turn.requests or turn.id in seen or turn.may_be_rewound):
                yield "loss", f"was merged into {carrier.id}, but reached no CLI"


def _was_hit(turn: TurnEvidence, evidence: Evidence) -> bool:
    """A steer may be passed to a CLI whose death the worker has yet to see."""
    since = turn.asked["at"]
    if turn.asked.get("when_busy") == "steer":
        since = min(since, evidence.cli_began(turn) or since)
    return evidence.was_hit(turn, *CAUSES.get(turn.stored["error"], ()), since=since)


def _check_reply(turn: TurnEvidence, has_model: bool) -> Iterator[Fault]:
    """A reply must hold every answer in the transcript, and nothing that the model did not say."""
    outcome, text = turn.stored["outcome"], turn.stored["text"]
    if turn.carrier:
        return
    group = [turn, *turn.carried]
    if turn.may_be_rewound and not has_model and not turn.written:
        if text.startswith("echo") and turn.id not in ECHOED_TAG.findall(text):
            yield "misdirected", f"has another prompt's echo: {text[-60:]!r}"
        return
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
    for what in ("offered", "ended", "previewed", "discarded", "approving", "posted", "called"):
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
    for entry in (*journal["offered"], *journal["ended"], *journal["approving"]):
        if entry["turn_id"] not in evidence.turns:
            yield "misdirected", f"nobody asked for {entry['turn_id']}"
    for session in evidence.overlaps:
        yield "survivor", f"a CLI of {session} started beside the last one's processes"
    for entry in journal["raised"]:
        yield "error", f"{entry['do']} raised {entry['trace'].splitlines()[-1]}"
