"""Shows a running turn's text through `Sink.preview`, and stores the id of the preview message."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from worker_pool._delivery import rules
from worker_pool._delivery.client import SinkClient
from worker_pool._delivery.sink import Activity, NoListener, Preview, RetryLater, implements
from worker_pool._errors import PoolError
from worker_pool._results import PlanItem, Progress, ProgressKind, Step
from worker_pool._store import previews
from worker_pool._store.previews import PreviewRow
from worker_pool._tasks import NoAnswer, bounded, error_name

log = logging.getLogger("worker_pool")

MAX_WAIT_S = 5
"""How long a reply, or a pool that is closing, waits for a call of `preview` that is under way."""
MAX_STEPS = 20


class LivePreview:
    """The preview of one turn. One task makes the calls, so they never overlap.

    `may_show(first)` returns when a call may be made, where `first` says that the call would post
    a new message. `activity` gives the turn's present route. A turn that `is_inherited` from an
    earlier host may have a preview in the chat already.
    """

    def __init__(
        self,
        client: SinkClient,
        session: int,
        turn: int,
        activity: Callable[[], Activity],
        may_show: Callable[[bool], Awaitable[None]],
        *,
        is_inherited: bool,
    ) -> None:
        assert client.sink is not None
        self._client, self._sink = client, client.sink
        self._session, self._turn = session, turn
        self._activity, self._may_show = activity, may_show
        self._text = ""
        self._tool: str | None = None
        self._steps: tuple[Step, ...] = ()
        self._plan: tuple[PlanItem, ...] = ()
        self._changed = asyncio.Event()
        self._stored: PreviewRow | None = None
        self._in_call = self._has_saved = self._stopped = self._has_warned = False
        self._showing = client.tasks.spawn(self._show_changes(is_inherited))

    @property
    def is_posting(self) -> bool:
        """True while a call may be posting a message whose id is not stored yet."""
        return self._in_call and not self._has_saved

    async def follow(self, stream: AsyncIterator[Progress]) -> None:
        """Show the turn's progress until the turn ends and the last call has returned."""
        try:
            async for progress in stream:
                self._add(progress)
        finally:
            self._stop()
        await asyncio.wait([self._showing])

    async def finish(self) -> None:
        """Make no more calls, and return once the id is stored or the last call is given up."""
        self._stop()
        await asyncio.wait([self._showing], timeout=min(MAX_WAIT_S, self._client.timeout_s))
        self._showing.cancel()

    def _stop(self) -> None:
        self._stopped = True
        if not self._in_call:
            self._showing.cancel()

    def _add(self, progress: Progress) -> None:
        match progress.kind:
            case ProgressKind.TEXT:
                # Only one message's worth is shown, so a long turn's text need not be kept.
                self._text = (self._text + progress.text)[: 2 * self._sink.max_chars]
                self._tool = None
            case ProgressKind.RESET:
                self._text = ""
            case ProgressKind.TOOL:
                self._tool = progress.text
            case ProgressKind.PLAN:
                self._plan = progress.plan
        if step := progress.step:
            by_id = {one.id: one for one in (*self._steps, step)}
            self._steps = tuple(sorted(by_id.values(), key=lambda one: one.started_at)[-MAX_STEPS:])
        self._changed.set()

    async def _show_changes(self, is_inherited: bool) -> None:
        shown = None
        if is_inherited:
            self._stored = await self._client.store.run(previews.find, self._session, self._turn)
            self._has_saved = self._stored is not None
        while True:
            await self._changed.wait()
            await self._may_show(self._stored is None)
            self._changed.clear()
            activity, content = self._activity(), (self._text, self._tool, self._steps, self._plan)
            if self._stored and self._stored.route != activity.route:
                return  # The session was transferred. The turn's end discards the old preview.
            if content == shown or not (
                self._text.strip() or self._tool or self._steps or self._plan
            ):
                continue
            pause_s, self._in_call = self._sink.preview_every_s, True
            try:
                await self._call(activity)
                shown = content
            except NoAnswer as error:
                self._warn(activity, error)
                return  # The call may still take effect, so another could overlap it or post twice.
            except (RetryLater, NoListener) as error:
                budget_s = self._client.limits.retry_budget_s
                pause_s = max(pause_s, rules.retry_delay_s(error, 0, budget_s) or 0)
                self._changed.set()
            except Exception as error:
                self._warn(activity, error)
            finally:
                self._in_call = False
            if self._stopped:
                return
            await asyncio.sleep(pause_s)

    async def _call(self, activity: Activity) -> None:
        text = self._text if self._text.strip() else ""
        text = (await self._client.default_split(self._sink, text))[0]
        known_id = self._stored.platform_id if self._stored else None
        preview = Preview(
            **vars(activity),
            text=text,
            tool=self._tool,
            platform_id=known_id,
            steps=self._steps,
            plan=self._plan,
        )
        returned = await bounded(lambda: self._sink.preview(preview), self._client.timeout_s)
        if (platform_id := rules.platform_id(returned)) and platform_id != known_id:
            self._stored = PreviewRow(activity.route, platform_id)
            with suppress(PoolError):  # On a full disk, the reply is sent as a new message.
                await self._client.store.run(previews.save, self._session, self._turn, self._stored)
            self._has_saved = True

    def _warn(self, activity: Activity, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "session %r: preview failed with %s", activity.session_id, error_name(error)
            )


class LivePreviews:
    """The previews of one session's running turns, by the turn's number."""

    def __init__(self, client: SinkClient, may_show: Callable[[bool], Awaitable[None]]) -> None:
        self._client, self._may_show = client, may_show
        self._by_turn: dict[int, LivePreview] = {}

    @property
    def is_posting(self) -> bool:
        return any(preview.is_posting for preview in self._by_turn.values())

    def of_turn(self, turn: int | None) -> LivePreview | None:
        return self._by_turn.get(turn or 0)

    def show(
        self,
        session: int,
        turn: int,
        activity: Callable[[], Activity],
        stream: Callable[[], AsyncIterator[Progress]],
        *,
        is_inherited: bool,
    ) -> None:
        """Preview a running turn until its stream ends. Asking again does nothing."""
        sink = self._client.sink
        if sink is None or turn in self._by_turn or not implements(sink, "preview"):
            return
        preview = LivePreview(
            self._client, session, turn, activity, self._may_show, is_inherited=is_inherited
        )
        self._by_turn[turn] = preview
        following = self._client.tasks.spawn(preview.follow(stream()))
        following.add_done_callback(lambda _: self._by_turn.pop(turn))
