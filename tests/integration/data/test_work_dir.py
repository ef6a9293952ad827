"""With a `work_dir`, each session has a folder of its own."""

import shutil
import unicodedata
from pathlib import Path

import pytest

from worker_pool import Demo, InvalidRequest, Pool
from worker_pool._system.files import SYNC_BYTES

AWKWARD_IDS = [
    *("chat-42", "Chat-42", "chat_42", "chat 42", "..", ".", "../../x", "/etc", "a\0b", "-rf", "*"),
    *("café", unicodedata.normalize("NFD", "café"), "𝒜" * 9000, "𝒜" * 9000 + "b"),
]


async def folder_of(session):
    await session.send("hello")
    return Path((await session.info()).cwd)


async def test_every_id_gets_a_safe_folder_that_no_other_shares(pool_at):
    async with pool_at("a") as pool:
        folders = [await folder_of(pool.session(id)) for id in AWKWARD_IDS]
    assert sorted(folders) == sorted(pool.work_dir.iterdir())
    folded = {unicodedata.normalize("NFC", folder.name).casefold() for folder in folders}
    assert len(folded) == len(AWKWARD_IDS)
    assert all(folder.name[0].isalnum() for folder in folders)
    assert folders[0].name == "chat-42-1ade1c134dc7b5da68506109"


async def test_the_agent_starts_in_its_folder_which_outlives_a_close_but_not_a_delete(pool_at):
    starts = []
    async with pool_at("a", Demo(env=starts.append)) as pool:
        chat = pool.session("chat")
        await chat.wake()
        folder = Path(starts[0].cwd)
        (folder / "notes").write_text("walnut")
        await chat.close()
        assert await folder_of(chat) == folder
        assert (folder / "notes").read_text() == "walnut"
        await chat.delete()
    assert list(pool.work_dir.iterdir()) == []


async def test_delete_spares_a_callers_folder_and_what_a_link_points_to(pool_at, cwd):
    (cwd / "precious").touch()
    async with pool_at("a") as pool:
        assert await folder_of(pool.session("given", cwd=cwd)) == cwd
        (await folder_of(pool.session("own")) / "link").symlink_to(cwd)
        for id in ("given", "own"):
            await pool.session(id).delete()
    assert (cwd / "precious").exists()


async def test_delete_frees_large_files_and_spares_those_with_another_name(pool_at, cwd):
    data = b"x" * 3 * SYNC_BYTES
    async with pool_at("a") as pool:
        folder = await folder_of(pool.session("chat"))
        for path in (folder / "own", cwd / "linked", cwd / "pointed at"):
            path.write_bytes(data)
        (folder / "hard").hardlink_to(cwd / "linked")
        (folder / "soft").symlink_to(cwd / "pointed at")
        with open(folder / "own", "rb") as own:
            await pool.session("chat").delete()
            assert own.read() == b"" and not folder.exists()
    assert [path.read_bytes() == data for path in cwd.iterdir()] == [True, True]


async def test_sessions_follow_a_work_dir_that_has_moved(pool_at, tmp_path):
    async with pool_at("a") as pool:
        await pool.session("chat").ask("walnut")
        name = (await folder_of(pool.session("chat"))).name
        await folder_of(pool.session("doomed"))
    (tmp_path / "a").rename(tmp_path / "b")
    async with pool_at("b") as pool:
        assert (await pool.session("chat").ask("{{recall}}")).text == "walnut"
        assert await folder_of(pool.session("chat")) == pool.work_dir / name
        await pool.session("doomed").delete()
    assert [folder.name for folder in pool.work_dir.iterdir()] == [name]


async def test_a_folder_that_is_gone_is_made_again_with_a_warning(pool_at, caplog):
    async with pool_at("a") as pool:
        shutil.rmtree(await folder_of(pool.session("chat")))
        assert (await pool.session("chat").ask("hello")).text == "echo: hello"
    assert "was gone, and is now empty" in caplog.text


async def test_a_work_dir_that_is_a_file_is_named(state_dir, tmp_path):
    (tmp_path / "file").touch()
    async with Pool(Demo(), state_dir=state_dir, work_dir=tmp_path / "file") as pool:
        with pytest.raises(InvalidRequest, match="can't be made: Not a directory"):
            await pool.session("chat").submit("hello")
        assert await pool.sessions() == []


async def test_with_no_work_dir_a_sessions_folder_moves_with_the_state_folder(state_dir, tmp_path):
    async with Pool(Demo(), state_dir=state_dir) as pool:
        (await folder_of(pool.session("ann")) / "notes").write_text("walnut")
        assert list((await folder_of(pool.session("bob"))).iterdir()) == []
    state_dir.rename(tmp_path / "moved")
    async with Pool(Demo(), state_dir=tmp_path / "moved") as pool:
        assert (await folder_of(pool.session("ann")) / "notes").read_text() == "walnut"
