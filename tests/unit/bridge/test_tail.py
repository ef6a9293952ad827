"""A tail turns the bytes of a growing file into rows, each once."""

import json

import pytest

from bridge.tail import Cursor, Tail


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.jsonl"


@pytest.fixture
def tail(path):
    return Tail(str(path), Cursor())


def test_a_row_that_is_written_a_byte_at_a_time_comes_once_and_exact(path, tail):
    row, seen = {"text": "你好 👩‍👩‍👧 \u2028"}, []
    with path.open("wb", buffering=0) as file:
        for byte in json.dumps(row, ensure_ascii=False).encode() + b"\n":
            file.write(bytes([byte]))
            seen += tail.rows()
    assert (seen, tail.skipped) == ([row], 0)


def test_a_last_line_with_no_end_is_a_row_only_once_its_writer_is_gone(path, tail):
    path.write_text('{"n":1}\n{"n":2}')
    assert list(tail.rows()) == [{"n": 1}]
    assert list(tail.rows(final=True)) == [{"n": 2}]


def test_lines_that_are_no_rows_are_counted_and_reading_goes_on(path, tail):
    path.write_bytes(b'{"torn\n\n[1]\n\xff\xfe\n' + b"[" * 100_000 + b'\n{"n":1}\n')
    assert (list(tail.rows()), tail.skipped) == ([{"n": 1}], 4)


def test_a_stored_cursor_gives_only_what_is_new(path, tail):
    path.write_text('{"n":1}\n' * 1000)
    list(tail.rows())
    with path.open("a") as file:
        file.write('{"n":2}\n')
    assert list(Tail(str(path), tail.cursor).rows()) == [{"n": 2}]


@pytest.mark.parametrize("count", [1, 2, 3], ids=["shorter", "as long", "longer"])
def test_a_file_that_is_replaced_is_read_from_its_start_and_that_is_counted(path, tail, count):
    path.write_text('{"n":1}\n' * 2)
    list(tail.rows())
    path.write_text('{"n":2}\n' * count)
    assert (list(tail.rows()), tail.skipped) == ([{"n": 2}] * count, 1)
