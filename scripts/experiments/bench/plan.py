"""The rows, the measure that gives each, and the two sizes that they run at."""

from dataclasses import dataclass

ROWS = {
    "warm": "claude:warm codex:warm",
    "cold": "claude:resume codex:resume",
    "woken": "claude:resume",
    "sandbox": "isolation:resume",
    "tool": "claude:tool_call",
    "throughput": "throughput:compare",
    "open": "opening:compare",
    "start": "workers:start",
    "pss": "workers:idle",
    "idle": "workers:idle",
    "suspend": "mass_suspend:suspend",
    "loop": "mass_suspend:suspend",
    "attach": "attaching:attach",
    "dormant": "dormant:opening",
    "backlog": "backlog:waiting",
    "transcript": "transcript:resume",
    "delete": "data:deleting",
    "stall": "data:stalling",
    "export": "data:exporting",
    "import": "data:importing",
    "fork": "forking:fork",
    "scaling": "growth:tenfold",
    "split": "splitting:split",
    "endurance": "growth:endurance",
    "cluster": "cluster:warm",
    "snapshot": "cluster:snapshot",
    "home": "cluster:lookup",
}
"""Each measure is a `module:function` in `measures`. Rows that share one come from one run."""


@dataclass(frozen=True, kw_only=True)
class Size:
    conversations: int = 5
    warm_turns: int = 30
    """The number of timed turns in each conversation."""
    resumes: int = 24
    tool_calls: int = 60
    busy: int = 30
    busy_turns: int = 40
    """For each busy session, in each of `busy_rounds` rounds."""
    busy_rounds: int = 9
    starts: int = 60
    live: int = 200
    idle_s: float = 10
    suspended_at_once: tuple[int, ...] = (200, 500)
    attached: int = 100
    dormant: int = 100_000
    opens: int = 9
    backlog: int = 10_000
    purged: int = 3_000
    """The sessions in the store that is backed up and purged."""
    transcript_mb: int = 500
    files: int = 30_000
    """The files of 1 kB in a work folder during a snapshot. `import` has a third as many."""
    repeats: int = 3
    """How often each tenfold comparison runs. The next three fields are its smaller sizes."""
    sessions: int = 20
    turns: int = 200
    reply_kb: int = 500
    endurance_turns: int = 25_000


FULL = Size()
QUICK = Size(
    conversations=1,
    warm_turns=12,
    resumes=3,
    tool_calls=10,
    busy_turns=5,
    busy_rounds=2,
    starts=8,
    live=20,
    idle_s=2,
    suspended_at_once=(20, 50),
    attached=10,
    dormant=5_000,
    opens=3,
    backlog=500,
    purged=500,
    transcript_mb=20,
    files=1_500,
    repeats=1,
    sessions=3,
    turns=20,
    reply_kb=50,
    endurance_turns=1_600,
)
