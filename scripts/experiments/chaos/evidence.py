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
    """The turns whose outcome says that they were merged into this one."""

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
            if carrier := self.turns.get(turn.stored.get("merged_into") or ""):
                carrier.carried.append(turn)

    def _add_entry(self, entry: Entry) -> None:
        self.journal[entry["what"]].append(entry)
        if entry["what"] == "asked":
            self.turns[entry["turn_id"]] = TurnEvidence(entry)
        elif entry["what"] == "request" and entry["saw"]:
            self.turns[entry["saw"][-1]].requests.append(entry)
        elif turn := self.turns.get(entry.get("turn_id", "")):
            turn.entries[entry["what"]].append(entry)

    def _add_transcript(self, rows: list[transcripts.Said]) -> set[str]:
        turn, sessions = None, set()
        for kind, text in rows:
            if kind == "prompt":
                for id in TAG.findall(text):
                    turn = self.turns[id]
                    turn.written.append(text)
                    sessions.add(turn.asked["session_id"])
            elif text and (turn := self._answered(text, turn)):
                turn.answers.append(text)
        return sessions

    def _answered(self, answer: str, last_prompt: TurnEvidence | None) -> TurnEvidence | None:
        """An echo names its prompt, whose own row a full disk may have cost."""
        tags = [] if TAG.search(answer) else ECHOED_TAG.findall(answer)
        return self.turns[tags[-1]] if tags else last_prompt
