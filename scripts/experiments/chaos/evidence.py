"""Gathers all that the journal, the model and the transcripts say of each turn."""

from collections import defaultdict
from dataclasses import dataclass, field

from scripts.experiments.chaos import transcripts
from scripts.experiments.chaos.journal import ECHOED_TAG, TAG, Entry, JsonLines, StormFolder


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

    @property
    def id(self) -> str:
        return str(self.asked["turn_id"])

    @property
    def stored(self) -> Entry:
        """The outcome that the pool gave after the storm, or else the last that it announced."""
        return (self.entries["stored"] or self.entries["ended"] or [{}])[-1]


class Evidence:
    def __init__(self, agent: str, folder: StormFolder, *, is_cluster: bool = False) -> None:
        self.has_model, self.is_cluster = agent != "demo", is_cluster
        self.turns: dict[str, TurnEvidence] = {}
        self.journal: defaultdict[str, list[Entry]] = defaultdict(list)
        self.sessions_in: dict[str, set[str]] = {}
        """For each transcript, the sessions whose prompts it holds."""
        self.overlaps = folder.overlaps.read_text().split()
        self.moves = folder.host_log.read_text().count(" has moved here ") if is_cluster else 0
        for entry in JsonLines(folder.journal).read():
            self._add_entry(entry)
        for path, rows in transcripts.read_all(agent, folder):
            self.sessions_in[path.name] = self._add_transcript(rows)
        for turn in self.turns.values():
            if carrier := self._find_carrier(turn):
                turn.carrier = carrier
                carrier.carried.append(turn)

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
        elif entry["what"] == "request" and entry["saw"]:
            self.turns[entry["saw"][-1]].requests.append(entry)
        elif turn := self.turns.get(entry.get("turn_id", "")):
            turn.entries[entry["what"]].append(entry)

    def _add_transcript(self, rows: list[transcripts.Said]) -> set[str]:
        turn: TurnEvidence | None = None
        sessions = set()
        for kind, text in rows:
            if kind == "prompt":
                for id in TAG.findall(text):
                    before, turn = turn, self.turns[id]
                    turn.follows = None if turn.written else before
                    turn.written.append(text)
                    sessions.add(turn.asked["session_id"])
            elif text and (turn := self._answered(text, turn)):
                turn.answers.append(text)
        return sessions

    def _answered(self, answer: str, last_prompt: TurnEvidence | None) -> TurnEvidence | None:
        """An echo names its prompt, whose own row a full disk may have cost."""
        tags = [] if TAG.search(answer) else ECHOED_TAG.findall(answer)
        return self.turns[tags[-1]] if tags else last_prompt
