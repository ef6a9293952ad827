"""A tail turns the bytes of a growing file into rows, each once."""

import copy
import json
import os

import psutil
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


def test_a_file_that_takes_the_place_of_the_open_one_is_read(path, tail):
    path.write_text('{"n":1}\n')
    list(tail.rows())
    path.with_name("new").write_text('{"n":1}\n{"n":2}\n')
    path.with_name("new").replace(path)
    assert (tail.is_intact(), list(tail.rows())) == (True, [{"n": 2}])
    path.unlink()
    assert not tail.is_intact()


@pytest.mark.parametrize("linked", ["", "/rows.jsonl"], ids=["its folder", "the file"])
def test_a_link_that_takes_the_place_of_the_open_file_is_not_followed(tmp_path, linked):
    for name, text in {"own": '{"n":1}\n', "other": '{"n":1}\n{"secret":2}\n'}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "rows.jsonl").write_text(text)
    tail = Tail(f"{tmp_path}/own/rows.jsonl", Cursor())
    assert list(tail.rows()) == [{"n": 1}]
    os.rename(f"{tmp_path}/own{linked}", tmp_path / "moved")
    os.symlink(f"{tmp_path}/other{linked}", f"{tmp_path}/own{linked}")
    assert not tail.is_intact()
    with pytest.raises(FileNotFoundError):
        list(tail.rows())


def test_a_tail_and_its_copy_each_close_their_file_when_they_are_dropped(path):
    def times_open():
        return [file.path for file in psutil.Process().open_files()].count(str(path))

    path.write_text('{"n":1}\n')
    tail = Tail(str(path), Cursor())
    assert tail.is_intact() and list(copy.deepcopy(tail).rows()) == [{"n": 1}]
    assert (list(tail.rows()), times_open()) == ([{"n": 1}], 1)
    del tail
    assert times_open() == 0
