"""Input that is too large or too deep is refused, in little memory and time, and stores nothing."""

import gzip
import io
import json
import tarfile
from contextlib import closing
from functools import reduce
from pathlib import Path

import pytest

from tests.support.api_client import served
from tests.support.capped import call_capped, run_capped
from tests.support.operating import COMMAND
from tests.support.puppet import Puppet
from worker_pool import Demo, InvalidRequest, Pool, control

MB = 1024 * 1024


def nested(depth, width=1):
    return reduce(lambda inner, _: [inner] * width, range(depth), 0)


async def refuse_values(state_dir):
    circle = {}
    circle["self"] = circle
    async with Pool(Demo(), state_dir=state_dir) as pool:
        chat = pool.session("chat")
        for value, cause in [
            (nested(101), "nested more than 100 deep"),
            (nested(100_000), "nested more than 100 deep"),
            (circle, "nested more than 100 deep"),
            (nested(60, width=2), "too long"),
            (["x" * 900_000] * 10_000, "too long"),
        ]:
            with pytest.raises(InvalidRequest, match=f"metadata.*{cause}"):
                await chat.submit("hi", metadata=value)
            with pytest.raises(InvalidRequest, match=f"options.*{cause}"):
                await chat.configure(value)
            with pytest.raises(InvalidRequest, match=f"options.*{cause}"):
                pool.session("chat", options=value)
        assert await pool.sessions() == []


async def test_a_value_that_is_too_deep_or_that_expands_is_refused(state_dir):
    await call_capped(refuse_values, state_dir)


async def refuse_bodies(state_dir):
    outbox = control.Outbox()
    pool = Pool(Demo(), state_dir=state_dir, sink=outbox)
    async with pool, served(pool, outbox=outbox) as api:
        for value, cause in [
            *((b"[" * n + b"]" * n, "nested more than 100 deep") for n in (101, 967, 100_000)),
            (b"[" + b"[]," * 10_000_000 + b"0]", "too many values"),
        ]:
            for field in b"metadata", b"options":
                body = io.BytesIO(b'{"prompt": "hi", "%s": %s}' % (field, value))
                async with api.http.post("/api/sessions/chat/turns", data=body) as response:
                    assert response.status == 400 and cause in await response.text()
        assert await pool.sessions() == []


async def test_a_body_that_is_too_deep_or_too_dense_is_refused(state_dir):
    await call_capped(refuse_bodies, state_dir)


async def test_what_is_just_within_the_limits_comes_back_over_http(make_pool):
    pool = make_pool(sink=(outbox := control.Outbox()))
    async with pool, served(pool, outbox=outbox) as api:
        await api("submit", status=202, id="chat", prompt="hi", metadata=nested(100))
        assert (await api.settle("send"))["message"]["metadata"] == nested(100)
        await api.settle("turn_ended")
        await api("submit", status=202, id="chat", prompt=",[" * 499_000, metadata=",[" * 499_000)


async def test_a_session_with_the_largest_options_can_be_imported(pool, tmp_path):
    await pool.session("chat", options="x" * 999_998).send("hi")
    await pool.session("chat").export(tmp_path / "archive")
    copy = await pool.import_session(tmp_path / "archive", id="copy")
    assert (await copy.info()).options == "x" * 999_998


async def test_a_deep_input_of_a_tool_hides_no_request_for_approval(make_pool, home):
    cli, approvals = Puppet(home), control.ApprovalQueue()
    pool = make_pool(cli.agent, approver=approvals)
    with closing(cli):
        async with pool, served(pool, approvals=approvals) as api:
            await cli.start(pool.session("chat"))
            await pool.session("chat").submit("hi")
            await cli.begin()
            request = {"subtype": "can_use_tool", "tool_name": "T", "input": {"x": nested(800)}}
            cli.emit("control_request", request_id="r", request=request)
            async with api.http.get("/api/approvals?wait_s=30") as response:
                [asked] = (await response.json())["approvals"]
            assert json.loads(asked["input"]) == request["input"]
            cli.end("")


def header(name, size, kind=tarfile.REGTYPE, **pax):
    member = tarfile.TarInfo(name)
    member.size, member.type, member.pax_headers = size, kind, pax
    return member.tobuf(tarfile.PAX_FORMAT)


def member(name, data):
    return header(name, len(data)) + data + bytes(-len(data) % 512)


def bombs(archive):
    """Yield each bomb's cause and bytes. A gzip file may be several, one after the other."""
    with tarfile.open(archive) as tar:
        whole = {one.name: tar.extractfile(one).read() for one in tar if one.isreg()}
    manifest, rows = whole["manifest.json"], whole["rows.jsonl"]
    start, zeros = member("manifest.json", manifest), gzip.compress(bytes(MB)) * 600

    def with_row(line):
        return gzip.compress(start + member("rows.jsonl", rows + line) + bytes(1024), 1)

    for before in b"", start:
        for kind in tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE:
            yield "header has more", gzip.compress(before + header("x", 600 * MB, kind)) + zeros
    yield "header has more", gzip.compress(header("x", 0, tarfile.GNUTYPE_LONGNAME) * 10_000)
    sparse = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(10**12)}
    yield "sparse|300 times", gzip.compress(start + header("rows.jsonl", 0, **sparse) + bytes(1024))
    yield "300 times its size", gzip.compress(start + header("rows.jsonl", 600 * MB)) + zeros
    yield "300 times its size", archive.read_bytes() + zeros
    dense = b"[" + b"[]," * 5_000_000 + b"0]"
    yield "too many values", gzip.compress(member("manifest.json", dense), 1)
    yield "nested more than", gzip.compress(member("manifest.json", b"[" * 100_000))
    yield "unknown shape", with_row(dense)
    yield "unknown shape", with_row(b"[" * 100_000)
    turn = json.loads(rows.splitlines()[0])[1] | {"id": "other", "number": None}
    yield "unknown shape", with_row(json.dumps(["turns", turn | {"metadata": " " * MB}]).encode())
    long_row = gzip.compress(start + header("rows.jsonl", 300 * MB))
    yield "unknown shape", long_row + gzip.compress(bytes(MB), 1) * 301


async def refuse_bombs(state_dir):
    archive, bomb = (Path(state_dir).with_name(name) for name in ("archive", "bomb"))
    async with Pool(Demo(), state_dir=state_dir) as pool:
        for cause, data in bombs(archive):
            bomb.write_bytes(data)
            with pytest.raises(InvalidRequest, match=cause):
                await pool.import_session(bomb)
            assert await pool.sessions() == await pool.sessions(closed=True) == []


async def test_an_archive_that_is_a_bomb_is_refused(make_pool, state_dir):
    async with make_pool() as pool:
        chat = pool.session("chat")
        await chat.submit("hi")
        await chat.close()
        await chat.export(state_dir.with_name("archive"))
        await chat.delete()
    await call_capped(refuse_bombs, state_dir)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ask", "chat", "-"], "standard input has more than 40,000,000 bytes"),
        (["serve", "--config", "/dev/zero"], "has more than 1,000,000 bytes"),
        (["serve", "--config", "deep.toml"], "nested too deep"),
    ],
)
async def test_the_command_refuses_endless_or_deep_input(words, cause, state_dir, cwd):
    (cwd / "deep.toml").write_text("limits = " + "[" * 100_000)
    with open("/dev/zero") as endless:
        result = await run_capped(COMMAND, *words, "--state-dir", state_dir, stdin=endless)
    assert result.status == 1 and cause in result.err and len(result.err.splitlines()) == 1
