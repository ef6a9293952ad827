"""The errors that a wrong or refused call raises. A turn that fails gives a `Reply` instead."""


class PoolError(Exception):
    """The base of every error of this package."""


class PoolLocked(PoolError):
    """Another pool has the state folder open."""


class PoolClosed(PoolError):
    """The pool is not open."""


class InvalidRequest(PoolError, ValueError):
    """An argument is wrong, or the call makes no sense for this session now."""


class QueueFull(PoolError):
    """The session has as many prompts or messages waiting as it may."""


class HandleNotFound(PoolError):
    """The session has no message with this handle, or none that was sent."""


class StartFailed(PoolError):
    """`wake` could not start the CLI."""


class StoreError(PoolError):
    """The store can't be written, is damaged, or is of a newer format."""


class NodeDown(PoolError):
    """A call of a `Cluster` needs a node, or NATS itself, and can't reach it."""
