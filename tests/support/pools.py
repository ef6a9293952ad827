"""A pool for tests that look at a session's working folder, or put files there."""

import os

from worker_pool import Pool


class PoolInOneFolder(Pool):
    """Passes the current folder as the `cwd` of each session that is given none."""

    def session(self, id, *, cwd=None, **settings):
        return super().session(id, cwd=cwd or os.getcwd(), **settings)
