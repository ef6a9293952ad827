"""The routes. Each is one call of the public API."""

from collections.abc import AsyncIterator, Awaitable

from aiohttp import web
from aiohttp.web import Request, Response, StreamResponse

from worker_pool import InvalidRequest, Pool, PoolError, Session, SuspendOutcome, Turn
from worker_pool.control._answers import answer, done, stream
from worker_pool.control._fields import Fields, body, query
from worker_pool.control._metrics import CONTENT_TYPE, Metrics
from worker_pool.control._refusals import Refusal

POOL = web.AppKey("pool", Pool)
METRICS = web.AppKey("metrics", Metrics)

SESSION = "/api/sessions/{id:[^/]+}"  # The default pattern would refuse an id with braces.
TURN = SESSION + "/turns/{turn_id:[^/]+}"
CREATING: dict[str, type] = {"agent": str, "cwd": str, "route": str, "options": object}
SUSPENDING: dict[str, type] = {"dry_run": bool, "force": bool, "reason": str}
ACCEPTED = (SuspendOutcome.SUSPENDED, SuspendOutcome.DEFERRED, SuspendOutcome.NO_LIVE_WORKER)

routes = web.RouteTableDef()


# The pool.


@routes.get("/api/sessions")
async def sessions(request: Request) -> Response:
    fields = query(request, live_only=bool, memory=bool)
    return answer({"sessions": await request.app[POOL].sessions(**fields)})


@routes.post("/api/suspend-all")
async def suspend_all(request: Request) -> Response:
    fields = await body(request, **SUSPENDING)
    return answer({"results": await request.app[POOL].suspend_all(**fields)})


@routes.post("/api/host-overload/sweep")
async def sweep(request: Request) -> Response:
    await body(request)
    return answer({"results": await request.app[POOL].sweep()})


@routes.get("/api/events", allow_head=False)
async def events(request: Request) -> StreamResponse:
    query(request)
    return await stream(request, request.app[POOL].events())


@routes.get("/metrics")
async def metrics(request: Request) -> Response:
    text = request.app[METRICS].render(await request.app[POOL].sessions(memory=False))
    return Response(body=text, headers={"Content-Type": CONTENT_TYPE})


# Turns.


@routes.post(SESSION + "/turns")
async def submit(request: Request) -> Response:
    kinds = {"prompt": str, "turn_id": str, "wait": bool, "metadata": object, "proactive": bool}
    fields = await body(request, "prompt", **kinds, **CREATING)
    if len(fields["prompt"]) > (most := request.app[POOL].limits.max_prompt_chars):
        problem = f"prompt is longer than max_prompt_chars ({most:,})"
        raise Refusal(413, "too_large", problem, field="prompt")
    session, wait = _creatable(request, fields), fields.pop("wait", False)
    turn = await session.submit(**fields)
    return answer(await turn) if wait else answer({"turn_id": turn.id}, 202)


@routes.get(SESSION + "/turns")
async def turns(request: Request) -> Response:
    found = await _session(request).turns(**query(request, open_only=bool, limit=int))
    open_ids = await _open_turn_ids(request)
    return answer({"turns": [{"turn_id": one.id, "open": one.id in open_ids} for one in found]})


@routes.get(TURN)
async def reply(request: Request) -> Response:
    turn, wait = _turn(request), query(request, wait=bool).get("wait")
    if not wait and turn.id in await _open_turn_ids(request):
        return answer({"turn_id": turn.id}, 202)
    return answer(await (await _known_turn(request)))


@routes.get(TURN + "/stream", allow_head=False)
async def progress(request: Request) -> StreamResponse:
    query(request)
    turn = await _known_turn(request)

    async def progress_and_reply() -> AsyncIterator[object]:
        async for item in turn.stream():
            yield item
        yield await turn

    return await stream(request, progress_and_reply())


@routes.get(TURN + "/deliveries")
async def deliveries(request: Request) -> Response:
    query(request)
    turn = await _known_turn(request)
    return answer({"deliveries": await turn.deliveries()})


@routes.post(SESSION + "/interrupt")
async def interrupt(request: Request) -> Response:
    await _session(request).interrupt(**await body(request, queued=bool))
    return done()


# The worker.


@routes.get(SESSION)
async def info(request: Request) -> Response:
    query(request)
    if found := await _session(request).info():
        return answer(found)
    raise Refusal(404, SuspendOutcome.SESSION_NOT_ACTIVE, "there is no open session with this id")


@routes.post(SESSION + "/wake")
async def wake(request: Request) -> Response:
    await _creatable(request, await body(request, **CREATING)).wake()
    return done()


@routes.post(SESSION + "/suspend")
async def suspend(request: Request) -> Response:
    outcome = (await _session(request).suspend(**await body(request, **SUSPENDING))).outcome
    if outcome in ACCEPTED:
        suspended = outcome is SuspendOutcome.SUSPENDED
        return answer({"ok": True, "suspended": suspended, "reason": outcome})
    status = 404 if outcome is SuspendOutcome.SESSION_NOT_ACTIVE else 409
    return answer({"ok": False, "error": outcome}, status)


@routes.post(SESSION + "/wait-dormant")
async def wait_dormant(request: Request) -> Response:
    await body(request)
    return answer({"retirement": await _session(request).wait_dormant()})


@routes.post(SESSION + "/configure")
async def configure(request: Request) -> Response:
    fields = await body(request, "options", **CREATING)
    options = fields.pop("options")
    await _creatable(request, fields).configure(options)
    return done()


@routes.post(SESSION + "/adopt")
async def adopt(request: Request) -> Response:
    fields = await body(request, "tmux_pane", tmux_pane=str, route=str)
    await request.app[POOL].adopt(request.match_info["id"], **fields)
    return done()


# Messages.


@routes.get(SESSION + "/history")
async def history(request: Request) -> Response:
    return answer({"history": await _session(request).history(**query(request, limit=int))})


@routes.post(SESSION + "/send")
async def send(request: Request) -> Response:
    fields = await body(request, "text", text=str, interim=bool, final=bool, **CREATING)
    session = _creatable(request, fields)
    return answer({"deliveries": await session.send(**fields)})


@routes.post(SESSION + "/resend")
async def resend(request: Request) -> Response:
    fields = await body(request, "handle", handle=str)
    return answer({"deliveries": await _session(request).resend(**fields)})


@routes.post(SESSION + "/edit")
async def edit(request: Request) -> Response:
    fields = await body(request, "handle", "text", handle=str, text=str)
    return await _through_sink(_session(request).edit(**fields))


@routes.post(SESSION + "/recall")
async def recall(request: Request) -> Response:
    fields = await body(request, "handle", handle=str)
    return await _through_sink(_session(request).recall(**fields))


@routes.post(SESSION + "/transfer")
async def transfer(request: Request) -> Response:
    async with _session(request).transfer(**await body(request, "route", route=str)):
        return done()


# The end.


@routes.post(SESSION + "/close")
async def close(request: Request) -> Response:
    await body(request)
    await _session(request).close()
    return done()


@routes.post(SESSION + "/delete")
async def delete(request: Request) -> Response:
    await body(request)
    await _session(request).delete()
    return done()


def _session(request: Request) -> Session:
    return request.app[POOL].session(request.match_info["id"])


def _creatable(request: Request, fields: Fields) -> Session:
    """Takes out of `fields` those that describe the session."""
    settings = {name: fields.pop(name) for name in CREATING if name in fields}
    return request.app[POOL].session(request.match_info["id"], **settings)


def _turn(request: Request) -> Turn:
    return _session(request).turn(request.match_info["turn_id"])


async def _open_turn_ids(request: Request) -> set[str]:
    return {turn.id for turn in await _session(request).turns(open_only=True)}


async def _known_turn(request: Request) -> Turn:
    turn = _turn(request)
    if turn.id not in await _open_turn_ids(request):
        try:
            await turn
        except InvalidRequest as error:
            raise Refusal(404, "turn_not_found", str(error)) from None
    return turn


async def _through_sink(call: Awaitable[None]) -> Response:
    try:
        await call
    except PoolError:
        raise
    except Exception as error:  # Not its text, which may hold the platform's secrets.
        raise Refusal(502, "sink_failed", f"the sink failed with {type(error).__name__}") from None
    return done()
