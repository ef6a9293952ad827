"""The one table of operations, which HTTP, the cluster and the command line all run.

An operation takes a typed request, and makes about one call of the pool's public API. Nothing here
opens a connection. `table.py` says what a record holds, and `methods.py` how to add one.
"""

from worker_pool._operations import clients, messages, pool, sessions, turns  # noqa: F401
from worker_pool._operations.table import OPERATIONS, Backend, Operation, Traits

__all__ = ["OPERATIONS", "Backend", "Operation", "Traits"]
