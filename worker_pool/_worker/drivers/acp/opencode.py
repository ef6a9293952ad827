"""OpenCode's quirks."""

import json
import os

from worker_pool._agents import OpenCode
from worker_pool._worker.drivers.acp.driver import AcpDriver


class OpenCodeDriver(AcpDriver):
    oldest_version = OpenCode.oldest_version
    compact_command = "/compact"

    def command_line(self, command: list[str]) -> list[str]:
        return [*command, "acp", *self.job.args]

    def environment(self) -> dict[str, str]:
        """OpenCode also listens on a loopback port, which any user of the machine can reach."""
        env = dict(self.job.env)
        if not env.get("OPENCODE_SERVER_PASSWORD"):
            env["OPENCODE_SERVER_PASSWORD"] = os.urandom(24).hex()
        if self.job.files_dir:
            readable = {"external_directory": {f"{self.job.files_dir}/*": "allow"}}
            env.setdefault("OPENCODE_PERMISSION", json.dumps(readable))
        return env
