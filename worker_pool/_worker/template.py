"""The small, preloaded process that forks a worker for each pipe end that the host hands it.

Run as `python -m worker_pool._worker.template HOST_PID AGENT...`, with the host's socket as
standard input. Each `AGENT` is the name of a kind that the pool has.
"""

import gc
import os
import sys

from worker_pool._worker.loading import load_modules


def main() -> None:
    gc.disable()  # A collection would leave holes, and a worker that fills one copies its page.
    _, host_pid, *agents = sys.argv
    load_modules(agents)
    # At the top of the file, this import would load the modules in another order.
    from worker_pool._worker.fork_server import serve_host

    serve_host(int(host_pid))
    os._exit(0)  # A closing pool waits for this exit, and there is nothing for Python to clean up.


if __name__ == "__main__":
    main()
