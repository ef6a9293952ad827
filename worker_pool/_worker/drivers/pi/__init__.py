"""The driver of pi."""

from worker_pool._worker.drivers.pi.driver import PiDriver

__all__ = ["PiDriver"]
