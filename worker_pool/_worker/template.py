"""The small, preloaded process that forks a worker for each pipe end that the host hands it.

Run as `python -m worker_pool._worker.template HOST_PID`, with the host's socket as standard input.
"""

import os
import sys

from worker_pool._worker.loading import load_modules


def main() -> None:
    load_modules()
    # At the top of the file, this import would load the modules in another order.
    from worker_pool._worker.fork_server import serve_host

    serve_host(int(sys.argv[1]))
    os._exit(0)  # A closing pool waits for this exit, and there is nothing for Python to clean up.


if __name__ == "__main__":
    main()
