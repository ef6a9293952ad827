"""Prepares the template's memory, so that its workers share as many pages as they can."""

import codecs
import gc
import glob
import os
import sys

from bridge.tail import parse_row
from worker_pool._ipc.frames import Decoder, encode
from worker_pool._ipc.protocol import Prompt
from worker_pool._records import replace
from worker_pool._system import processes
from worker_pool._worker.drivers.programs import npm_version
from worker_pool._worker.notes import LockNotes, decode_notes, encode_notes

CALLS_TO_SPECIALISE = 10


def prepare_to_fork() -> None:
    # A worker that evicted an entry of this cache would write to the page of the entry's name.
    sys._clear_type_cache()
    _preload()
    gc.freeze()  # Otherwise each worker's first collection would copy every shared page.
    gc.enable()  # The template has had it off since its start.


def _preload() -> None:
    """Do now what Python does on first use: it loads codecs and specialises busy functions."""
    codecs.lookup("utf-16-le")
    for _ in range(CALLS_TO_SPECIALISE):
        processes.children(processes.myself().pid)
        Decoder().feed(encode(replace(Prompt("", ""), key="key")))
        notes = encode_notes(LockNotes())
        decode_notes(notes)
        parse_row(notes)
        npm_version(__file__)
        glob.glob(f"{glob.escape(os.path.dirname(__file__))}/*/none")
