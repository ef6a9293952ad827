"""The pool, the bare CLI and claude-agent-sdk, all on the pinned Claude Code and the mock model."""

import asyncio
from functools import partial
from statistics import median
from typing import Any

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    ResultMessage,
    create_sdk_mcp_server,
    tool,
)

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.clients import (
    COLD_TARGET,
    STREAM_FLAGS,
    WARM_UP_TURNS,
    BareCli,
    Client,
    SessionClient,
    WokenSessionClient,
    against,
    cold_ms,
    first_turn_ms,
    warm_figures,
    warm_samples,
)
from scripts.experiments.bench.measures.sampling import (
    NullSink,
    check_echo,
    interleave,
    make_pool,
    steps,
    synced_write_ms,
    timed_ms,
)
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.agents import agent, program
from worker_pool import Demo, Pool, Session
from worker_pool._worker.drivers.claude.setup import HEADLESS

SDK = "claude-agent-sdk"
BARE_AS_IN_POOL = "bare, with the pool's switches and as deep a cwd"
DEEP_CWD = "bare/sessions/1/work"
"""As it starts, Claude Code searches each folder above its cwd, which takes 2 to 3 ms a level."""
TOOL_PROMPT = "{{call:mcp__host__ping}}"
TOOL_TARGET_MS = 5


class SdkClient:
    """The SDK with its defaults, except that it sends Claude Code's system prompt too."""

    def __init__(self) -> None:
        self._conversation: str | None = None

    async def start(self) -> None:
        options = ClaudeAgentOptions(
            cli_path=program("claude"),
            system_prompt={"type": "preset", "preset": "claude_code"},
            resume=self._conversation,
        )
        self._client = ClaudeSDKClient(options)
        await self._client.connect()

    async def ask(self) -> None:
        await self._client.query("hello")
        *_, result = [message async for message in self._client.receive_response()]
        assert isinstance(result, ResultMessage)
        check_echo("hello", result.result)
        self._conversation = result.session_id

    async def stop(self) -> None:
        await self._client.disconnect()


def _clients(session: Session) -> dict[str, Client]:
    claude = str(program("claude"))
    return {
        "pool": SessionClient(session),
        "bare": BareCli([claude, *STREAM_FLAGS]),
        SDK: SdkClient(),
        # This row separates the CLI's own extra work from the pool's.
        BARE_AS_IN_POOL: BareCli([claude, *HEADLESS], {"CLAUDE_CODE_EAGER_FLUSH": "1"}, DEEP_CWD),
    }


async def warm(size: Size) -> list[Figure]:
    """`warm`: from handing a running CLI a prompt until the caller has the reply.

    For the pool that is `await session.ask()`, with its writes to disk; the send to the sink
    follows. For bare it ends at the `result` event, and for the SDK at the `ResultMessage`. Each
    has a CLI of its own, with a conversation of the same length, whose first turns are left out.
    """
    async with make_pool(agent("claude")) as pool:
        samples = await warm_samples(pool, _clients, size)
    return warm_figures("Claude Code", samples, SDK, BARE_AS_IN_POOL)


async def resume(size: Size) -> list[Figure]:
    """`cold`: from a conversation with no process until the caller has the next reply.

    For the pool that is `await session.ask()` on a dormant session. Bare writes its prompt as soon
    as it has started `claude --resume`, and the SDK connects and asks. Stopping is not timed.

    `woken`: `await session.ask()` the moment that `wake()` has returned, against bare's cold time.
    The SDK's figure is its first turn after `connect()`.
    """
    connected = f"{SDK}, once connected"
    async with make_pool(agent("claude")) as pool:
        cold = _clients(pool.session("cold"))
        runs = {name: partial(cold_ms, one) for name, one in cold.items()}
        runs["woken"] = partial(first_turn_ms, WokenSessionClient(pool.session("woken")))
        runs[connected] = partial(first_turn_ms, SdkClient())
        all_rounds = await interleave(runs, steps(1 + size.resumes))
    samples = {name: times[1:] for name, times in all_rounds.items()}  # Round 1 resumes nothing.
    return [
        against("cold", "Cold turn on Claude Code", samples, COLD_TARGET, SDK, BARE_AS_IN_POOL),
        against("woken", "The same after wake()", samples, 0.35, connected, ours="woken"),
    ]


async def tool_call(size: Size) -> list[Figure]:
    """`tool`: what a call of a tool that does nothing adds to a turn on Demo.

    It is the time of a turn with that call, less that of a turn whose call the worker refuses by
    itself, less two synced writes: one before the function begins, and one for its result.

    The second figure is a whole turn with that call on Claude Code, for the pool and for the SDK.
    """
    calls = 0

    async def ping() -> str:
        nonlocal calls
        calls += 1
        return "pong"

    async def sdk_ping(_: Any) -> dict[str, Any]:
        return {"content": [{"type": "text", "text": await ping()}]}

    server = create_sdk_mcp_server("host", tools=[tool("ping", "ping", {})(sdk_ping)])
    options = ClaudeAgentOptions(
        cli_path=program("claude"),
        system_prompt={"type": "preset", "preset": "claude_code"},
        mcp_servers={"host": server},
        allowed_tools=["mcp__host"],
    )
    agents, rounds = {"claude": agent("claude"), "demo": Demo()}, WARM_UP_TURNS + size.tool_calls
    async with (
        Pool(agents, state_dir="state", sink=NullSink(), tools=[ping]) as pool,
        ClaudeSDKClient(options) as sdk,
    ):
        claude, demo = (pool.session(name, agent=name) for name in agents)
        runs = {
            "pool": lambda: _turn_ms(claude, TOOL_PROMPT),
            "sdk": lambda: timed_ms(_sdk_turn(sdk)),
            "call": lambda: _turn_ms(demo, "{{call:ping}}"),
            "refused": lambda: _turn_ms(demo, "{{call:unknown}}"),
            "sync": lambda: asyncio.to_thread(synced_write_ms),
        }
        samples = await interleave(runs, steps(rounds))
    if calls != 3 * rounds:
        raise RuntimeError(f"the tool ran {calls} times, and not {3 * rounds}")
    ms = {name: median(times[WARM_UP_TURNS:]) for name, times in samples.items()}
    return [
        Figure(
            row="tool",
            label="What a host tool's call adds, beyond its synced writes",
            value=ms["call"] - ms["refused"] - 2 * ms["sync"],
            unit="ms",
            at_most=TOOL_TARGET_MS,
            samples=size.tool_calls,
            details={"one synced write (ms)": ms["sync"]},
        ),
        Figure(
            row="tool",
            label="A turn with one such call on Claude Code",
            value=ms["pool"],
            unit="ms",
            baseline=ms["sdk"],
            baseline_name="claude-agent-sdk",
            samples=size.tool_calls,
        ),
    ]


async def _turn_ms(session: Session, prompt: str) -> float:
    return await timed_ms(session.ask(prompt))


async def _sdk_turn(sdk: ClaudeSDKClient) -> None:
    await sdk.query(TOOL_PROMPT)
    async for _ in sdk.receive_response():
        pass
