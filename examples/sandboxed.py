"""Runs each session's Claude Code in bubblewrap, where it sees no other session and no store.

    apt install bubblewrap
    export ANTHROPIC_API_KEY=...
    echo "alice What is in your folder?" | python sandboxed.py

Each line of input is a session's id and a prompt. The sandbox shares the host's network, so the
agent reaches whatever listens there. It can also read its API key.
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import worker_pool
from worker_pool import ApprovalRequest, ClaudeCode, Message, Pool, Sink, Start, control

STATE_DIR, WORK_DIR = Path("state").resolve(), Path("work").resolve()
SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc", "/run/systemd/resolve"]
PYTHON = [sys.base_prefix, sys.prefix, os.path.dirname(worker_pool.__file__)]
"""The agent needs these folders to run `worker-pool send`."""
PASSED_VARIABLES = ("ANTHROPIC_", "CLAUDE_CODE_", "LANG")
INSTRUCTIONS = "During long work, tell the user with: worker-pool send TEXT"


def find(program: str) -> str:
    return os.path.realpath(shutil.which(program) or sys.exit(f"{program} is not on the PATH"))


def sandboxed_claude() -> ClaudeCode:
    claude = find("claude")

    def args(start: Start) -> list[str | Path]:
        words: list[str | Path] = ["--unshare-all", "--share-net", "--cap-drop", "ALL"]
        words += ["--die-with-parent", "--new-session"]
        words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in [*SYSTEM, *PYTHON, claude]:
            words += ["--ro-bind-try", path, path]
        # These two are covered, in case they lie inside one of the folders above.
        words += ["--tmpfs", STATE_DIR, "--tmpfs", WORK_DIR]
        # The worker looks for the transcript from outside, so each folder keeps its path.
        words += ["--bind", start.cwd, start.cwd, "--chdir", start.cwd]
        for path in start.shared_dirs:
            words += ["--ro-bind-try", path, path]
        return [*words, claude, "--append-system-prompt", INSTRUCTIONS]

    def env(start: Start) -> dict[str, str | Path | None]:
        home = Path(start.cwd, ".home")  # In here, it is exported and deleted with the session.
        home.mkdir(exist_ok=True)
        removed = {name: None for name in os.environ if not name.startswith(PASSED_VARIABLES)}
        return {**removed, "HOME": home, "PATH": f"{sys.prefix}/bin:/usr/local/bin:/usr/bin:/bin"}

    return ClaudeCode(command=find("bwrap"), args=args, env=env)


class RoutePrinter(Sink):
    async def send(self, message: Message) -> None:
        print(f"{message.route}: {message.text}", flush=True)


async def approve(request: ApprovalRequest) -> bool:
    return True  # The sandbox limits what a tool can do.


async def main() -> None:
    pool = Pool(
        sandboxed_claude(),
        state_dir=STATE_DIR,
        work_dir=WORK_DIR,
        sink=RoutePrinter(),
        approver=approve,
    )
    async with pool, control.serve(pool):
        while line := await asyncio.to_thread(sys.stdin.readline):
            id, _, prompt = line.strip().partition(" ")
            if prompt and (error := (await pool.session(id).ask(prompt)).error):
                print(f"{id}: no answer: {error.message}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
