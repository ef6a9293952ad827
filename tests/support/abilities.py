"""What each agent can do, and how to make it do so. The contract suite is driven by this table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

QUESTION, OPTIONS = "Which colour?", ("red", "blue")


@dataclass(frozen=True, kw_only=True)
class Abilities:
    format: str
    """The name of its transcript's format."""
    args: Sequence[str] = ()
    """The arguments that make it ask for approvals and put questions."""
    asking_directive: str | None = "tool"
    """The directive for a shell command that needs an approval, or None if it never asks."""
    asking_command: str = "touch {file}"
    """A command that creates the file, and that the agent asks about."""
    after_denial: tuple[str, str] = ("replied", "echo: go")
    """How the turn "go" ends when its tool call is denied."""
    passes_reason: bool = True
    """The model is told why a call was denied."""
    question: str | None = None
    """The directive that makes it ask `QUESTION` with `OPTIONS`."""
    takes_free_text: bool = True
    """The answer to a question need not be one of its options."""
    steers: bool = True
    compaction_mark: str | None = None
    """Text that a compaction puts in the transcript, or None if it can't be told to compact."""
    read_tool: str | None = None
    """The tool that reads a `file_path`, if the agent asks about `cat`."""
    sees_images: bool = True
    keeps_images: bool = True
    """The model still sees an earlier turn's image after a resume."""
    has_model: bool = True
    """It calls the mock model, and really runs its tools."""
    reports_usage: bool = True
    marks_truncation: bool = True
    """The pool can tell that its answer stopped at the token limit."""
    passes_limit_message: bool = True
    """Its error for a 429 has the provider's own words."""
    reports_cost: bool = False
    survives_a_full_context: bool = True
    """It goes on after the mock model has counted far more tokens than the conversation has."""
    prompts_after_compaction: bool = False
    """Having compacted by itself, it tells the model to go on, which adds an answer to the turn."""
    restarts_after: Sequence[str] = ()
    """The named cases after which the pool may replace its process."""
    escape: str = ""
    """What its driver adds to a prompt, so that the agent can't take a part for a command."""
    history: str | None = None
    """If its transcript is only the pool's journal, a glob for the history files in its home."""
    exceptions: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """For each named case in which it differs from the rest, the outcome and the code or text."""

    def needs_approval(self, command: str) -> str:
        """Return a directive for a command that runs only once it is approved."""
        return f"{{{{{self.asking_directive or 'tool'}:{command}}}}}"

    def read(self, path: str) -> str:
        """Return a directive that reads the file."""
        return (
            call(self.read_tool, file_path=path) if self.read_tool else f"{{{{tool:cat {path}}}}}"
        )

    def create(self, file: str) -> str:
        """Return the prompt "go", whose tool call creates the file once it is approved."""
        return "go " + self.needs_approval(self.asking_command.format(file=file))


def call(tool: str, **arguments: object) -> str:
    """Return the directive that has the mock model call this tool."""
    return f"{{{{call:{tool} {json.dumps(arguments, indent=0)} }}}}"


def _questions(**fields: object) -> list[dict[str, object]]:
    options = [{"label": label, "description": "A colour."} for label in OPTIONS]
    return [{"question": QUESTION, "header": "Colour", "options": options, **fields}]


ACP = Abilities(
    format="acp",
    asking_command="rm -rf nothing && touch {file}",  # Some ask only about a risky command.
    passes_reason=False,
    steers=False,
    compaction_mark='"compaction": true',
    escape="\u200b",
)
ABILITIES = {
    "demo": Abilities(
        format="claude",
        question=f"{{{{question:{'|'.join([QUESTION, *OPTIONS])}}}}}",
        compaction_mark="compact_boundary",
        has_model=False,
        passes_limit_message=False,
    ),
    "claude": Abilities(
        format="claude",
        question=call("AskUserQuestion", questions=_questions(multiSelect=False)),
        compaction_mark='"subtype":"compact_boundary"',
        reports_cost=True,
        exceptions={"broken stream": ("replied", "false start, echo: whole")},
    ),
    "codex": Abilities(
        format="codex",
        args=["-c", "features.default_mode_request_user_input=true"],
        asking_directive="risky",
        passes_limit_message=False,
        question=call("request_user_input", questions=_questions(id="colour")),
        compaction_mark='"type":"compacted"',
        exceptions={"lone surrogate": ("failed", "api"), "max tokens": ("replied", "first half, ")},
    ),
    "pi": Abilities(
        format="pi",
        args=["-e", str(Path(__file__).with_name("pi_dialogs.ts"))],
        question="{{tool:ask}}",
        takes_free_text=False,
        compaction_mark='"type":"compaction"',
        exceptions={"max tokens": ("replied", "first half, ")},
    ),
    "grok": replace(
        ACP,
        question=call("ask_user_question", questions=_questions()),
        after_denial=("replied", "echo: The user did not allow this tool call."),
        passes_reason=True,
        restarts_after=["lone surrogate"],
        history=".grok/sessions/*/*/*",
        exceptions={"lone surrogate": ("failed", "api"), "max tokens": ("replied", "first half, ")},
    ),
    "hermes": replace(
        ACP,
        keeps_images=False,
        restarts_after=["interrupt"],
        history=".hermes/state.db*",
        exceptions={"broken stream": ("replied", "false start, echo: whole")},
    ),
    "opencode": replace(
        ACP,
        history=".local/share/opencode/opencode.db*",
        prompts_after_compaction=True,
        exceptions={"max tokens": ("replied", "first half, ")},
    ),
    "gemini": replace(
        ACP,
        compaction_mark=None,
        read_tool="read_file",
        passes_limit_message=False,
        history=".gemini/tmp/*/chats/*",
        exceptions={"broken stream": ("failed", "api"), "max tokens": ("replied", "first half, ")},
    ),
    "qwen": replace(
        ACP,
        compaction_mark=None,
        after_denial=("replied", "Let me check."),
        keeps_images=False,
        marks_truncation=False,
        survives_a_full_context=False,
        passes_limit_message=False,
        restarts_after=["empty", "broken stream"],
        history=".qwen/projects/*/chats/*",
        exceptions={
            "broken stream": ("failed", "api"),
            "empty": ("failed", "api"),
            "max tokens": ("replied", "first half, first half, echo: the rest"),
        },
    ),
}
