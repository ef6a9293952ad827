"""Prepares the template's memory, so that its workers share as many pages as they can."""

import codecs
import gc
import glob
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bridge.tail import parse_row
from worker_pool._ipc.frames import Decoder, encode
from worker_pool._ipc.protocol import Prompt
from worker_pool._system import processes
from worker_pool._worker.notes import LockNotes, decode_notes, encode_notes

CALLS_TO_SPECIALISE = 10
# These describe CPython's allocator for small objects. If they are wrong, only memory is wasted.
POOL_BYTES = 16 * 1024
POOL_HEADER_BYTES = 48
BLOCK_STEP_BYTES = 16
LARGEST_BLOCK_BYTES = 512
MAX_FILLER_BYTES = 512 * 1024

_fillers: list[object] = []


def prepare_to_fork() -> None:
    # A worker that evicted an entry of this cache would write to the page of the entry's name.
    sys._clear_type_cache()
    _preload()
    gc.collect()
    _fill_holes(16, object)
    _fill_holes(32, partial(complex, 0, 1))
    for size in range(48, LARGEST_BLOCK_BYTES + 1, BLOCK_STEP_BYTES):
        _fill_holes(size, partial(bytes, size - sys.getsizeof(b"")))
    gc.freeze()  # Otherwise each worker's first collection would copy every shared page.


def _preload() -> None:
    """Do now what Python does on first use: it loads codecs and specialises busy functions."""
    codecs.lookup("utf-16-le")
    for _ in range(CALLS_TO_SPECIALISE):
        processes.children(processes.myself().pid)
        Decoder().feed(encode(replace(Prompt("", ""), key="key")))
        notes = encode_notes(LockNotes())
        decode_notes(notes)
        parse_row(notes)
        glob.glob(f"{glob.escape(os.path.dirname(__file__))}/*/none")


def _fill_holes(size: int, make: Callable[[], object]) -> None:
    """Use up the free blocks of this size that the imports left between live objects.

    A worker would put its new objects there, and copy a whole page for each. The holes are full
    once a pool's worth of objects in a row has come from one pool, which was therefore empty.
    """
    per_pool, in_a_row, last_pool = (POOL_BYTES - POOL_HEADER_BYTES) // size, 0, 0
    for _ in range(MAX_FILLER_BYTES // size):
        _fillers.append(make())
        pool = id(_fillers[-1]) // POOL_BYTES
        in_a_row, last_pool = in_a_row + 1 if pool == last_pool else 1, pool
        if in_a_row == per_pool:
            del _fillers[-per_pool:]
            return
