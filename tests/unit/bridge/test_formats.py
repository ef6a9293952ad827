"""Rows that the mock model can't bring about, and files that are no transcripts."""

import json
import tracemalloc

import pytest

import bridge
from bridge.tail import Cursor
from bridge.transcript import TranscriptReader
from bridge.turns import TokenUsage, TurnFailure


@pytest.fixture
def path(tmp_path):
    return tmp_path / "transcript.jsonl"


@pytest.fixture
def read(path):
    def read(format, *rows):
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        transcript = TranscriptReader(str(path), format, Cursor())
        return [*transcript.read(), *transcript.end()]

    return read


def brief(turns):
    return [(turn.outcome, turn.text) for turn in turns]


def prompt(text="question"):
    return {"type": "user", "uuid": text, "promptSource": "sdk", "message": {"content": text}}


def says(text, stop="end_turn", *, id="m1", kind="text", **fields):
    message = {"id": id, "stop_reason": stop, "content": [{"type": kind, kind: text}]}
    return {"type": "assistant", "message": message, **fields}


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, "turn_id": "t1", **fields}}


def pi_row(role, content, **fields):
    return {"type": "message", "id": "1", "message": {"role": role, "content": content, **fields}}


CODEX_PROMPT = [
    event("task_started"),
    event("item_completed", item={"type": "UserMessage", "content": "question"}),
]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([says("hm", kind="thinking")], ("interrupted", "")),
        ([says("hm", kind="thinking"), says("one, "), says("two")], ("replied", "one, two")),
        ([says("mine"), says("a subagent's", id="m2", isSidechain=True)], ("replied", "mine")),
        ([says("half \ud83d")], ("replied", "half \ufffd")),
        ([says("\ud83d", "max_tokens"), says("\ude00", id="m2")], ("replied", "😀")),
        ([says("No.", "refusal"), says("Yes.", id="m2")], ("replied", "Yes.")),
        ([says(" \n")], ("silent", "")),
        ([{"type": "assistant", "message": None}, says("fine")], ("replied", "fine")),
    ],
)
def test_the_reply_of_claude_is_its_final_answer(read, rows, expected):
    assert brief(read("claude", prompt(), *rows)) == [expected]


@pytest.mark.parametrize("stop", ["max_tokens", None])
def test_claudes_note_after_unfinished_text_asks_for_its_rest_in_any_words(read, stop):
    note = {"type": "user", "isMeta": True, "message": {"content": "Carry on."}}
    turns = read("claude", prompt(), says("one, ", stop), note, says("two", id="m2"))
    assert brief(turns) == [("replied", "one, two")]


def codex_says(text, phase="final_answer"):
    item = {"type": "AgentMessage", "content": [{"text": text}], "phase": phase}
    return event("item_completed", item=item)


WHOLE = [{"type": "token_usage_record", "payload": {"turn_token_usage": {}}}]
HOOK_PROMPT = event("item_completed", item={"type": "HookPrompt"})


@pytest.mark.parametrize("phase", ["final_answer", "partial_answer", None])
@pytest.mark.parametrize("info", [None, {"total_token_usage": {}}])
@pytest.mark.parametrize(("whole", "between"), [(WHOLE, []), ([], [HOOK_PROMPT])])
def test_a_response_of_codex_that_broke_off_is_a_false_start(read, phase, info, whole, between):
    count = event("token_count", info=info)
    rows = [codex_says("one"), *whole, count, *between]
    rows += [codex_says("false", phase), codex_says("start", phase), count]
    rows += [codex_says("two"), *whole, count, event("task_complete")]
    assert brief(read("codex", *CODEX_PROMPT, *rows)) == [("replied", "one\n\ntwo")]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ([], ("replied", "whole")),
        ([event("turn_aborted")], ("interrupted", "whole")),
        ([event("task_complete", error={"message": "stream disconnected"})], ("failed", "")),
    ],
)
def test_codex_is_stopped_between_its_answer_and_the_end_of_that_response(read, ending, expected):
    rows = [codex_says("whole"), event("token_count", info=None), *ending]
    assert brief(read("codex", *CODEX_PROMPT, *rows)) == [expected]


@pytest.mark.parametrize("rows", [[], [says("Let me", "tool_use")], [says("half", "max_tokens")]])
def test_a_turn_that_the_next_prompt_finds_unfinished_was_interrupted(read, rows):
    turns = read("claude", prompt(), *rows, prompt("next"), says("answer", id="m2"))
    assert brief(turns) == [("interrupted", ""), ("replied", "answer")]


@pytest.mark.parametrize("text", ["[Request interrupted by user]", "<local-command-stdout>"])
def test_a_prompt_that_looks_like_a_mark_of_the_cli_is_still_a_prompt(read, text):
    (turn,) = read("claude", prompt(text), says("answer"))
    assert (turn.prompt, turn.text) == (text, "answer")


@pytest.mark.parametrize("answers", [True, False])
def test_a_real_answer_after_claudes_own_placeholder_is_the_reply(read, answers):
    placeholder = says("No response requested.", "stop_sequence", id="m0")
    placeholder["message"]["model"] = "<synthetic>"
    turns = read("claude", prompt(), placeholder, *[says("real")] * answers, prompt("next"))
    assert brief(turns)[0] == (("replied", "real") if answers else ("interrupted", ""))


def test_a_usage_limit_of_codex_says_when_it_resets(read):
    limits = {
        "primary": {"used_percent": 100, "resets_at": 1000},
        "secondary": {"used_percent": 40, "resets_at": 9000},
    }
    error = {"message": "No more.", "codex_error_info": "usage_limit_exceeded"}
    ending = [event("token_count", rate_limits=limits), event("task_complete", error=error)]
    (turn,) = read("codex", *CODEX_PROMPT, *ending)
    assert (turn.outcome, turn.failure) == ("limited", TurnFailure("usage_limit", "No more.", 1000))


@pytest.mark.parametrize("info", [None, "new_kind", {"new_kind": None}, {}])
def test_an_error_of_codex_in_an_unknown_shape_still_ends_the_turn(read, info):
    error = {"message": "Broken.", "codex_error_info": info}
    (turn,) = read("codex", *CODEX_PROMPT, event("task_complete", error=error))
    assert turn.failure == TurnFailure("api", "Broken.")


def test_the_end_of_another_turn_of_codex_is_not_this_ones(read):
    late = event("task_complete", turn_id="t0", last_agent_message="old")
    turns = read("codex", *CODEX_PROMPT, late, event("task_complete", last_agent_message="new"))
    assert brief(turns) == [("replied", "new")]


def test_narration_that_shares_a_message_of_pi_is_left_out(read):
    blocks = [
        {"type": "text", "text": text, "textSignature": json.dumps({"phase": phase})}
        for text, phase in [("Let me see.", "commentary"), ("Done.", "final_answer")]
    ]
    turns = read("pi", pi_row("user", "question"), pi_row("assistant", blocks, stopReason="stop"))
    assert brief(turns) == [("replied", "Done.")]


@pytest.mark.parametrize(("status", "code"), [(401, "auth"), (429, "rate_limit"), (500, "api")])
@pytest.mark.parametrize("form", ["{} No.", 'acme API error ({}): {{"message":"No."}}'])
def test_an_error_of_pi_has_its_code_in_the_old_form_and_the_new(read, form, status, code):
    error = pi_row("assistant", [], stopReason="error", errorMessage=form.format(status))
    (turn,) = read("pi", pi_row("user", "question"), error)
    assert turn.failure.code == code


def test_memory_does_not_grow_with_the_file(path):
    rows = "".join(json.dumps(row) + "\n" for row in (prompt(), says("x" * 20_000)))
    path.write_text(rows * 1000)
    tracemalloc.start()
    try:
        assert sum(len(turn.text) for turn in bridge.read_turns(path, "claude")) == 20_000_000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "data", [b"a,b\n1,2\n", b'{"n":1}\n', json.dumps(prompt()).encode("utf-16")]
)
def test_a_file_that_is_no_transcript_is_refused(path, data):
    path.write_bytes(data)
    with pytest.raises(bridge.FormatError, match="is not a claude transcript"):
        list(bridge.read_turns(path, "claude"))


def test_an_empty_file_has_no_turns(path):
    path.touch()
    assert list(bridge.read_turns(path, "pi")) == []


def test_a_wrong_call_raises_at_once(path):
    with pytest.raises(bridge.FormatError, match="use one of claude, codex, pi"):
        bridge.read_turns(path, "other")
    with pytest.raises(FileNotFoundError):
        bridge.read_turns(path, "pi")


@pytest.mark.parametrize("odd", [None, "10", [10]])
def test_usage_in_an_unknown_shape_does_not_cost_the_reply(read, odd):
    answer = says("fine")
    answer["message"]["usage"] = {"input_tokens": odd, "output_tokens": 5}
    usage = {"input": odd, "output": 5, "cost": {"total": odd}}
    turns = [
        *read("claude", prompt(), answer),
        *read(
            "pi",
            pi_row("user", "question"),
            pi_row("assistant", [{"type": "text", "text": "fine"}], stopReason="stop", usage=usage),
        ),
    ]
    assert [(turn.text, turn.usage) for turn in turns] == [("fine", TokenUsage(0, 5))] * 2
