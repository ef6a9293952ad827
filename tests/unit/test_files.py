"""Checking a `files=` argument, and saving its files."""

import os

import pytest

from worker_pool import InvalidRequest, StoreError
from worker_pool._delivery import files

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


@pytest.mark.parametrize(
    ("given", "safe"),
    [
        ("résumé 1.pdf", "résumé 1.pdf"),
        ("re\u0301sume\u0301 at 9.41\u202fAM.pdf", "résumé at 9.41 AM.pdf"),
        ("../../etc/passwd", "passwd"),
        ("C:\\Users\\me\\a.txt", "a.txt"),
        ("a\nb\0\u202e\ud800.txt", "a_b___.txt"),
        ("é" * 300 + ".png", "é" * 98 + ".png"),
        ("a." + "b" * 300, "a." + "b" * 198),
        *((odd, "file") for odd in ("", ".", "..", "/", "a/..", " .. ")),
    ],
)
def test_a_name_becomes_one_short_printable_component(given, safe):
    assert files.safe_name(given) == safe


@pytest.mark.parametrize(
    "given", ["a.txt", 3, [3], [""], [("a", "text")], ("a", b"x"), {"a": b"x"}, ["a"] * 21]
)
def test_an_argument_of_the_wrong_form_is_refused(given):
    with pytest.raises(InvalidRequest):
        files.check(given)


async def test_files_of_one_name_are_all_kept_and_typed_by_their_bytes_first(tmp_path):
    (tmp_path / "a.jpg").write_bytes(PNG)
    given = files.check([tmp_path / "a.jpg", ("a.jpg", b"text"), ("data:,x.tar.gz", b"")])
    saved = await files.save(given, tmp_path / "out", len(PNG))
    assert [(tmp_path / "out" / f.relative_path).read_bytes() for f in saved] == [PNG, b"text", b""]
    assert [(f.media_type, f.size, f.is_image) for f in saved] == [
        ("image/png", 16, True),
        ("image/jpeg", 4, False),
        ("application/octet-stream", 0, False),
    ]
    await files.remove_all_but(saved[:1], tmp_path / "out")
    assert [path.read_bytes() for path in (tmp_path / "out").glob("*/*")] == [PNG]


@pytest.mark.parametrize(
    ("name", "problem"),
    [("missing", "No such file"), ("pipe", "not a regular file"), ("large", "max_file_bytes is 4")],
)
async def test_one_bad_file_leaves_no_copy_of_any(tmp_path, name, problem):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "large").write_bytes(b"12345")
    with pytest.raises(InvalidRequest, match=problem):
        await files.save(files.check([("good", b"1234"), tmp_path / name]), tmp_path / "out", 4)
    assert not list((tmp_path / "out").iterdir())


async def test_a_folder_that_cannot_be_written_is_a_store_error(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(StoreError, match="can't be copied"):
        await files.save(files.check([("a", b"1")]), tmp_path / "out", 4)
