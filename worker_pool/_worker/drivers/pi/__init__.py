"""Drives pi in its RPC mode, which has no one event for the end of a turn."""

from worker_pool._worker.drivers.pi.driver import PiDriver

__all__ = ["PiDriver"]
