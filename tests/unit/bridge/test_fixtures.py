"""Transcripts that the real CLIs wrote. `scripts/record-fixtures` records them again.

A file whose name has a version was written once, by that old version, in a form since replaced.
"""

import codecs
import itertools
import random
from pathlib import Path

import pytest

import bridge
from bridge.tail import Cursor
from bridge.transcript import TranscriptReader

FOLDER = Path(__file__).parents[2] / "fixtures"

HELLO = ("你好 🎉", "replied", "echo: 你好 🎉")
TOOL = ("tool {{tool:echo hi}}", "replied", "echo: tool")
EMPTY = ("empty {{empty}}", "silent", "")
RETRIED = ("retried {{flaky:500}}", "replied", "echo: retried")
REFUSED = ("refused {{status:401}}", "failed", "")
COMPACTED = ("compacted", "replied", "echo: compacted")
RESUMED = ("resumed", "replied", "echo: resumed")


def headless(cutoff, *more, slash="/clear"):
    return [
        *(HELLO, TOOL, ("think {{think}}", "replied", "echo: think"), EMPTY),
        ("cutoff {{cutoff}}", *cutoff),
        *(RETRIED, REFUSED, ("limited {{status:429}}", "limited", "")),
        (slash, "replied", "echo: /clear"),
        ("interrupted {{slow:5}}", "interrupted", ""),
        ("killed {{slow:5}}", "interrupted", ""),
        *(RESUMED, ("full {{full}}", "replied", "echo: full"), COMPACTED, *more),
    ]


def terminal(*shell):
    interrupted = ("interrupted {{slow:20}}", "interrupted", "")
    return [HELLO, TOOL, EMPTY, RETRIED, REFUSED, *shell, COMPACTED, interrupted, RESUMED]


OLD = [HELLO, TOOL, ("interrupted {{slow:5}}", "interrupted", ""), RESUMED]

TURNS = {
    "claude-headless": headless(
        ("replied", "first half, echo: cutoff"),
        ("background {{background:sleep 1}}", "replied", "echo: background"),
        (None, "replied", "echo: a task's report"),
    ),
    "codex-headless": headless(("replied", "first half, ")),
    "pi-headless": headless(
        ("replied", "first half, "),
        ("overflow {{overflow}}", "replied", "echo: overflow"),
        slash=" /clear",
    ),
    # Only Claude Code has its model answer a shell command.
    "claude-terminal": terminal(
        (
            "<bash-input>echo local</bash-input>",
            "replied",
            "echo: <bash-stdout>local</bash-stdout><bash-stderr></bash-stderr>",
        )
    ),
    "codex-terminal": terminal(),
    "pi-terminal": terminal(),
    **dict.fromkeys(["codex-0.104.0", "codex-0.135.0", "pi-0.30.2", "pi-0.32.3"], OLD),
}


@pytest.fixture(params=TURNS)
def name(request):
    return request.param


@pytest.fixture
def format(name):
    return name.partition("-")[0]


@pytest.fixture
def data(name):
    return (FOLDER / f"{name}.jsonl").read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "transcript.jsonl"


def brief(turns):
    return [(turn.prompt, turn.outcome, turn.text) for turn in turns]


def test_a_whole_file_gives_its_turns(name, format):
    assert brief(bridge.read_turns(FOLDER / f"{name}.jsonl", format)) == TURNS[name]


@pytest.mark.parametrize("restarts", [False, True], ids=["one reader", "from the stored cursor"])
def test_a_file_that_grows_by_arbitrary_bytes_gives_each_turn_once(
    name, format, data, path, restarts
):
    cuts = sorted(random.Random(name).sample(range(len(data)), 400))
    transcript, turns = TranscriptReader(str(path), format, Cursor()), []
    with path.open("wb", buffering=0) as file:
        for start, end in itertools.pairwise([0, *cuts, len(data)]):
            file.write(data[start:end])
            if restarts:
                transcript = TranscriptReader(str(path), format, transcript.cursor)
            turns += transcript.read()
    assert brief([*turns, *transcript.end()]) == TURNS[name]
    assert transcript.tail.skipped == 0


def test_a_file_that_stops_at_any_byte_never_gives_a_wrong_reply(name, format, data, path):
    ends = [end for end, byte in enumerate(data) if byte == ord("\n")]
    for cut in ends[:: len(ends) // 60 + 1] + random.Random(name).sample(range(len(data)), 20):
        path.write_bytes(data[: max(cut, ends[0])])
        *whole, last = brief(bridge.read_turns(path, format)) or [None]
        assert whole == TURNS[name][: len(whole)]
        assert last in (None, TURNS[name][len(whole)]) or last[1] in ("interrupted", "failed")


RESAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "no last newline": bytes.rstrip,
    "unknown rows": lambda data: data.replace(b"\n", b'\n{"type":"new","message":1}\n[]\n'),
    "torn rows": lambda data: data.replace(b"\n", b'\n{"type":"us\xe4\n'),
}


@pytest.mark.parametrize("change", RESAVED)
def test_a_file_that_was_saved_again_or_damaged_reads_the_same(name, format, data, path, change):
    path.write_bytes(RESAVED[change](data))
    assert brief(bridge.read_turns(path, format)) == TURNS[name]


def test_a_file_of_another_format_says_which_it_is(name, format):
    for other in {"claude", "codex", "pi"} - {format}:
        with pytest.raises(bridge.FormatError, match=f"is a {format} transcript, not a {other}"):
            list(bridge.read_turns(FOLDER / f"{name}.jsonl", other))
