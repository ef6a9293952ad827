"""Every message between the host and a worker.

A time whose name ends in `_at` is monotonic, and one that ends in `_time` is Unix time.

A host may attach to a worker of another release. So of the messages that are sent after `Attach`,
and of their parts, no name ever changes its meaning, and a new field has a default.
"""

from worker_pool._ipc.protocol.bookmark import *  # noqa: F403
from worker_pool._ipc.protocol.from_worker import *  # noqa: F403
from worker_pool._ipc.protocol.to_worker import *  # noqa: F403

ATTACH_VERSION = 1
"""This changes only if a message can't keep its meaning. A host then offers both versions."""
ORPHAN_AFTER_S = 0.1
"""An earlier host's idle worker exits within this time, and is not reported as an orphan."""
MAX_STEPS = 200
"""Of a turn's steps, the worker, the host and the store each keep this many, the newest."""
