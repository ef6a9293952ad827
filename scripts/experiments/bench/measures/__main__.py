"""Runs one measure, in a process that has only the scratch environment."""

import asyncio
import os
from dataclasses import asdict
from importlib import import_module

from scripts.experiments.bench.plan import FULL, QUICK
from scripts.experiments.common.child import report, request

settings = request()
module, function = settings["measure"].split(":")
measure = getattr(import_module(f"{__package__}.{module}"), function)
os.chdir(settings["folder"])
figures = asyncio.run(measure(QUICK if settings["quick"] else FULL))
report(done=1, figures=[asdict(figure) for figure in figures])
