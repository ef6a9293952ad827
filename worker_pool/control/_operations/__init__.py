"""The control API as a table of typed operations. Nothing here knows of a transport.

Each operation takes a request and makes about one call of the pool's public API. Its annotations
are its request and result types, and its docstring is its description in the OpenAPI document.
"""

from worker_pool.control._operations import clients, messages, pool, sessions, turns  # noqa: F401
from worker_pool.control._operations.table import OPERATIONS, Backend, Operation, operation

__all__ = ["OPERATIONS", "Backend", "Operation", "operation"]
