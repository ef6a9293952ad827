"""Starts Claude Code: its command line, its folders, and the settings that a resume must apply."""

import glob
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise

from bridge.files import read_small
from bridge.tail import Row
from worker_pool._ipc.protocol import Log, RunCli
from worker_pool._worker.drivers.base import StartRefused, one_line
from worker_pool._worker.drivers.programs import VERSION, first_flag, flag_value, npm_version
from worker_pool._worker.sandbox import namespace

HEADLESS = [
    *("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--include-partial-messages", "--include-hook-events"),
    # The timers live in the process, so a suspend would lose a reminder that the model promised.
    # `ReportFindings` shows its input in a terminal, and tells the model not to say it again.
    *("--disallowedTools", "CronCreate,ScheduleWakeup,ReportFindings"),
]
CONVERSATION_FLAGS = (
    *("--continue", "-c", "--resume", "-r"),
    *("--fork-session", "--from-pr", "--session-id", "--teleport"),
)


def own_sandbox_problem(settings: Row, confinement: str | None) -> str | None:
    """Say why Claude Code's own sandbox would fail every command inside the pool's."""
    if not (settings.get("enabled") and confinement):
        return None
    if confinement == "landlock":
        cause, cure = "needs user namespaces, which this machine lacks", "allow them"
    elif namespace.is_root() and not settings.get("enableWeakerNestedSandbox"):
        cause, cure = "can't mount /proc for root", "set sandbox.enableWeakerNestedSandbox"
    else:
        return None
    return (
        f"its own sandbox {cause}: {cure}, or turn sandbox.enabled off in its settings, "
        "which leaves it confined by the pool"
    )


def config_dir(env: dict[str, str]) -> str:
    default = os.path.join(env.get("HOME") or os.path.expanduser("~"), ".claude")
    return os.path.abspath(env.get("CLAUDE_CONFIG_DIR") or default)


def transcript_pattern(config: str, conversation: str) -> str:
    """The project's folder is a lossy encoding of the cwd, and may change, so it is globbed."""
    return f"{glob.escape(config)}/projects/*/{glob.escape(conversation)}.jsonl"


def installed_version(program: str) -> str | None:
    """Return the version that the installation shows. The native installer names the file so."""
    folder, name = os.path.split(os.path.realpath(program))
    if folder.endswith("/claude/versions") and VERSION.fullmatch(name):
        return name
    return npm_version(program, "@anthropic-ai/claude-code")


def appended_prompt(job: RunCli) -> str:
    """Return the instructions after the text that the arguments append, which they replace."""
    text = flag_value(job.args, "--append-system-prompt")
    if path := flag_value(job.args, "--append-system-prompt-file"):
        text = read_small(os.path.join(job.cwd, path)).decode(errors="replace")
        if not text:
            raise ValueError(f"{path} is empty, missing or behind a link: give its real path")
    return f"{text}\n\n{job.instructions}" if text else job.instructions


def headless_args(args: Sequence[str], conversation: str) -> list[str]:
    """Return the agent's own arguments, followed by those that the protocol needs."""
    if flag := first_flag(args, CONVERSATION_FLAGS):
        raise ValueError(f"remove {flag} from args: the pool chooses the conversation")
    words = [*args, *HEADLESS]
    if flag_value(args, "--permission-prompt-tool") is None:
        words += ["--permission-prompt-tool", "stdio"]
    for word, following in pairwise(words):
        # With no name, the CLI would make a new worktree at each start and leave its work behind.
        if word in ("--worktree", "-w") and following.startswith("-"):
            return [*words, "--worktree", conversation]
    return words


def broken_settings(settings: Row, cwd: str) -> Iterator[StartRefused | Log]:
    """The headless CLI skips a faulty file in silence, with every rule and hook that it has.

    A project's file is only warned of. An agent could as well delete that, and must not be able to
    end its own conversation by a slip.
    """
    for file, error in {str(one.get("file")): one for one in settings.get("errors") or ()}.items():
        cause = ": ".join(filter(None, (error.get("path"), error.get("message"))))
        problem = f"{file}, which is not valid ({one_line(cause)})"
        if file.startswith(f"{os.path.realpath(cwd)}/.claude/"):
            yield Log(f"the CLI ignores {problem}")
        else:
            cure = "repair it, or your own file if this is the session's copy"
            yield StartRefused(f"it would ignore {problem}: {cure}", permanent=True)


class ResumeSettings:
    """Makes today's model, agent and permission mode hold in a resumed conversation.

    By itself the CLI restores the conversation's last model and agent, and plan mode, even if what
    chose them has been removed. It forgets any other mode that the conversation entered.
    `stored` outlives the process, and records what was configured and which mode was entered.
    """

    def __init__(self, stored: dict[str, str], words: Sequence[str], env: dict[str, str]) -> None:
        self._stored = stored
        self._model = flag_value(words, "--model") or env.get("ANTHROPIC_MODEL")
        self._agent = flag_value(words, "--agent")
        self._mode = flag_value(words, "--permission-mode")
        if "--dangerously-skip-permissions" in words:
            self._mode = "bypassPermissions"
        self._start_mode: str | None = None

    def corrections(self, start_mode: str, files: Row, *, resumed: bool) -> list[Row]:
        """Return the control requests to send, given the CLI's mode and its settings files."""
        requests: list[Row] = []
        if self._agent or files.get("agent"):
            self._stored.pop("never_had_agent", None)
        elif not resumed:
            self._stored["never_had_agent"] = "yes"
        elif "never_had_agent" not in self._stored:
            requests.append({"subtype": "apply_flag_settings", "settings": {"agent": None}})
        if not self._model:
            self._model = files.get("model") or "default"
            if resumed and self._model != self._stored.get("configured_model"):
                requests.append({"subtype": "set_model", "model": self._model})
        self._start_mode = mode = start_mode
        configured = self._mode or (files.get("permissions") or {}).get("defaultMode") or "default"
        if configured != self._stored.get("configured_mode", configured):
            mode = configured if start_mode == "plan" else start_mode
        elif start_mode == self._stored.get("start_mode"):
            mode = self._stored.get("mode", mode)
        if mode != start_mode:
            requests.append({"subtype": "set_permission_mode", "mode": mode})
        self._stored["configured_mode"] = configured
        self.mode_changed(mode)
        return requests

    def mode_changed(self, mode: str) -> None:
        if self._start_mode:
            self._stored.update(start_mode=self._start_mode, mode=mode)

    def model_answered(self) -> None:
        """The CLI restores the model of the last answer, so only an answer completes a change."""
        if self._model:
            self._stored["configured_model"] = self._model
