"""Serves a pool over HTTP: to the `worker-pool` command, to curl, and to other languages."""

from worker_pool._operations.approvals import ApprovalQueue
from worker_pool._operations.outbox import Outbox
from worker_pool._operations.tools import ToolQueue
from worker_pool.control._server import serve

__all__ = ["ApprovalQueue", "Outbox", "ToolQueue", "serve"]
