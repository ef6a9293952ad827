"""Prints what happened in a storm, as counted from its evidence."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from scripts.experiments.chaos.audit import FAULTS
from scripts.experiments.chaos.audit_tools import has_expired
from scripts.experiments.chaos.blows import Blows
from scripts.experiments.chaos.evidence import Evidence, Fault, TurnEvidence

FAULTS_SHOWN = 20


def print_summary(blows: Blows, evidence: Evidence, faults: list[Fault]) -> None:
    journal, counts = evidence.journal, Counter(kind for kind, _ in faults)
    ended = [turn for turn in evidence.turns.values() if turn.stored]
    repeats = sum(offer["redelivered"] for offer in journal["offered"])
    also = {
        "files in": sum(bool(turn.asked.get("file")) for turn in ended),
        "files out": len(journal["file"]),
        "steers that joined": sum(
            (turn.asked.get("when_busy"), turn.stored["outcome"]) == ("steer", "merged")
            for turn in ended
        ),
        "cancelled": sum(turn.stored["error"] == "stopped" for turn in ended),
        "previews": len({entry["id"] for entry in journal["previewed"]}),
        "turns read from archives": len(journal["archived"]),
        "calls refused": len(journal["refused"]),
        "replies that say context_lost": sum(turn.stored["context_lost"] for turn in ended),
    }
    for name, what in {"forks": "fork", "rewinds": "rewind"}.items():
        also[name] = len({entry["number"] for entry in journal["done"] if entry["do"] == what})
    if evidence.is_cluster:
        also |= {"drains": len(journal["drained"]), "moves": evidence.moves}
    for upgrade in journal["upgraded"]:
        old_hosts = {one["host"] for one in journal["opened"] if one["is_released"]}
        old_turns = {one["turn_id"] for one in journal["ended"] if one["host"] in old_hosts}
        also["turns ended by the released version"] = len(old_turns)
        also["turns open at the upgrade"] = upgrade["open_turns"]
    print(f"kills   {_listed(blows.kills.elements())}")
    print(f"others  {_listed(blows.others.elements())}")
    print(f"aim     {_joined(_aim(evidence))}")
    print(f"turns   {_listed(turn.stored['outcome'] for turn in ended)}")
    print(f"errors  {_listed(filter(None, (turn.stored['error'] for turn in ended)))}")
    print(
        f"sends   {_listed(offer['fate'] for offer in journal['offered'])}; {repeats} redelivered"
    )
    print(f"tools   {_joined(_tools(evidence))}")
    print(f"also    {_joined(also)}")
    print(f"faults  {_joined({kind: counts[kind] for kind in FAULTS})}")
    for kind, detail in faults[:FAULTS_SHOWN]:
        print(f"  {kind}: {detail}")


def _aim(evidence: Evidence) -> Counter[str]:
    """Count the blows by what their session was doing, or the pool if they hit no one session."""
    spans: dict[str | None, list[tuple[float, float, float]]] = defaultdict(list)
    for turn in evidence.turns.values():
        span = turn.asked["at"], turn.stored.get("started_at") or turn.ended_at, turn.ended_at
        spans[turn.session].append(span)
        spans[None].append(span)
    counts: Counter[str] = Counter()
    for blow in evidence.journal["blow"]:
        began, ended = blow["began"], blow["at"]
        starts = [s for a, s, e in spans[blow.get("session_id")] if began < e and a < ended]
        if blow.get("session_id", "") is None:
            counts["on a worker with no CLI"] += 1
        elif starts:
            counts["on a running turn" if min(starts) < ended else "on a waiting prompt"] += 1
        else:
            counts["on no open turn"] += 1
    return counts


def _tools(evidence: Evidence) -> dict[str, int]:
    journal, turns = evidence.journal, evidence.turns.values()
    asked = [turn for turn in turns if turn.entries["approving"]]
    answers = [turn.entries["answered"][0]["allows"] for turn in asked if turn.entries["answered"]]
    return {
        "host calls": len(journal["called"]),
        "commands": sum(turn.commands_run for turn in turns),
        "requests": len(asked),
        "posted": sum(bool(turn.entries["posted"]) for turn in asked),
        "allowed": answers.count(True),
        "denied": answers.count(False),
        "expired": sum(has_expired(turn) and not turn.entries["answered"] for turn in asked),
        "answered under a later host": sum(map(_was_answered_later, asked)),
        "redeploys with one open": sum(bool(entry["open"]) for entry in journal["redeploying"]),
    }


def _was_answered_later(turn: TurnEvidence) -> bool:
    first_host = turn.entries["approving"][0]["host"]
    return any(answer["host"] != first_host for answer in turn.entries["answered"])


def _joined(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _listed(names: Iterable[str]) -> str:
    counts = Counter(names)
    return f"{counts.total()}: {_joined(dict(counts.most_common()))}"
