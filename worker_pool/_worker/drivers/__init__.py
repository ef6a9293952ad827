"""The drivers, by the name of their agent. They load late, so that `loading` sets the order."""

from functools import cache
from importlib import import_module

from worker_pool._agents import kind_of
from worker_pool._worker.drivers.base import Driver


@cache
def driver_class(name: str) -> type[Driver]:
    module, _, attribute = kind_of(name).driver.rpartition(".")
    found: type[Driver] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found
