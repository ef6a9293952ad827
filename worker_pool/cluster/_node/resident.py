"""What a node keeps in memory for each session that it holds."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from worker_pool.cluster._directory import Coverage, Home
from worker_pool.cluster._node.folder import SessionRecord


@dataclass(eq=False)
class Resident:
    """A session on this node. Take its locks in the order `prompts`, `archiving`, `deciding`."""

    id: str
    on_change: Callable[["Resident"], None]
    record: SessionRecord | None = None
    """What the state folder says. None means that the node does not hold the session."""
    confirmed: bool = False
    """True once a compare-and-set has shown this run of the node that it is the home."""
    stale: bool = False
    """True if the directory is known to say that the snapshot is stale."""
    snapshot: Coverage | None = None
    """What the directory is known to say that the snapshot holds."""
    lacks_snapshot: bool = False
    """True if that snapshot is gone from the bucket."""
    disputed: bool = False
    """True if another node holds this session too and is its home, so this copy must not run."""
    live: bool = False
    transferring: bool = False
    """True during a bot's `transfer` block, a change that lasts as long as the bot likes."""
    moves: int = 0
    """How many moves of the session have begun."""
    version: int = 0
    """A count that grows whenever the session may have changed."""
    saved_version: int = 0
    changes_running: int = 0
    users: int = 0
    prompts: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A move holds this lock to keep new prompts out, so that the session comes to rest."""
    on_prompt: Callable[[], None] | None = None
    """A prompt calls this before it waits for that lock."""
    archiving: asyncio.Lock = field(default_factory=asyncio.Lock)
    """This lock is held while the session's snapshot is written or removed."""
    deciding: asyncio.Lock = field(default_factory=asyncio.Lock)
    """This lock is held while the session's home is read or changed."""
    snapshotting: "asyncio.Task[None] | None" = None
    exporting: "asyncio.Task[None] | None" = None

    @property
    def in_transit(self) -> bool:
        """True if another node may be the home, so this copy must run nothing and send nothing."""
        return self.record is not None and self.record.phase != "home"

    @asynccontextmanager
    async def holding_prompts(self, most_s: float | None) -> AsyncIterator[None]:
        """Keep new prompts out of the block, and end it with `TimeoutError` if one waits long."""
        async with asyncio.timeout(None) as deadline:

            def start_clock() -> None:
                if most_s is not None and deadline.when() is None:
                    deadline.reschedule(asyncio.get_running_loop().time() + most_s)

            self.on_prompt = start_clock
            try:
                async with self.prompts:
                    yield
            finally:
                self.on_prompt = None

    def note(self, home: Home) -> None:
        """Remember what the directory says of the snapshot."""
        self.stale, self.snapshot = home.stale, home.coverage if home.snapshot else None

    def is_unchanged_since(self, version: int) -> bool:
        return self.version == version and not self.changes_running

    @contextmanager
    def changing(self) -> Iterator[None]:
        self.changes_running += 1
        try:
            yield
        finally:
            self.changes_running -= 1
            self.version += 1
            self.on_change(self)
