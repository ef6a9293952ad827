"""What all the sessions of an open pool share."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from worker_pool._agents import Agent
from worker_pool._approvals import Approver
from worker_pool._delivery.client import SinkClient
from worker_pool._delivery.sink import Sink
from worker_pool._events import Event
from worker_pool._host.data.file_threads import FileThreads
from worker_pool._host.data.upgrading import Upgrader
from worker_pool._host.data.work_folders import WorkFolders
from worker_pool._host.gateway.gateways import Gateways
from worker_pool._host.gateway.server import Perform
from worker_pool._host.processes.template import Template
from worker_pool._limits import Limits
from worker_pool._store.folder import Folder
from worker_pool._store.store import Store
from worker_pool._tasks import Tasks
from worker_pool._tools import Tools

T = TypeVar("T")

RETIREMENTS_AT_ONCE = 16
"""Without this limit, hundreds of retiring workers would compete for the processors, and miss their
deadlines."""
FILE_THREADS = 4
ARCHIVE_THREADS = 2


class PoolContext:
    def __init__(
        self,
        agents: Mapping[str, Agent],
        folder: Folder,
        limits: Limits,
        sink: Sink | None,
        approver: Approver | None,
        tools: Tools,
        publish: Callable[[Event], None],
        work_dir: str | None,
        perform_for_agent: Perform,
    ) -> None:
        self.agents, self.folder, self.limits = agents, folder, limits
        self.approver, self.tools, self.publish = approver, tools, publish
        self.closed = False
        self.tasks = Tasks()
        self.store = Store(folder)
        self.sink_client = SinkClient(sink, limits, self.store, self.tasks, publish, self.off_loop)
        kinds = {agent._kind.name for agent in agents.values()}
        self.template = Template(kinds, folder.template_log, self.tasks)
        self.gateways = Gateways(folder, self.tasks, limits.max_file_bytes, perform_for_agent)
        self.retirement_permits = asyncio.Semaphore(RETIREMENTS_AT_ONCE)
        self.work_folders = WorkFolders(work_dir, self.store)
        self.file_threads = FileThreads(FILE_THREADS)
        # An export, an import or a backup can take minutes, and must not hold up a delete.
        self.archive_threads = FileThreads(ARCHIVE_THREADS)
        self.picture_thread = FileThreads(1)  # Decoding one picture can take hundreds of megabytes.
        # Starts have one thread, so that hundreds of them leave the host's loop its share.
        self.start_threads = FileThreads(1)
        self.schema_threads = FileThreads(2)
        self.upgrader = Upgrader(self.store, self.file_threads, self.work_folders)
        # The host may be keeping the loop's default executor busy.
        self._executor = ThreadPoolExecutor(1, "worker-pool-system")

    @property
    def has_somebody_to_ask(self) -> bool:
        sink, takes_approvals = self.sink_client.sink, self.sink_client.takes_approvals
        return self.approver is not None or (
            sink is not None and takes_approvals and sink._asks_without_approver
        )

    async def off_loop(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)

    async def close(self, *, leave_workers: bool) -> None:
        """Release everything. If this call is cancelled, it must be made again."""
        await self.tasks.cancel_all()
        self.gateways.close_all(leave_for_next_pool=leave_workers)
        await self.template.close(leave_workers=leave_workers)
        await self.store.close()
        await self.off_loop(lambda: None)  # After this, the executor's shutdown can't block.
        self._executor.shutdown()
        self.file_threads.close()
        self.archive_threads.close()
        self.picture_thread.close()
        self.start_threads.close()
        self.schema_threads.close()
        self.closed = True
