"""The pool, the bare CLI and claude-agent-sdk, all on the pinned Claude Code and the mock model."""

from functools import partial

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.clients import (
    COLD_TARGET,
    STREAM_FLAGS,
    WARM_TARGET,
    BareCli,
    Client,
    SessionClient,
    WokenSessionClient,
    against_bare,
    cold_ms,
    first_turn_ms,
    warm_samples,
)
from scripts.experiments.bench.measures.sampling import (
    check_echo,
    interleave,
    make_pool,
    steps,
)
from scripts.experiments.bench.plan import Size
from scripts.experiments.common.agents import agent, program
from worker_pool import Session
from worker_pool._worker.drivers.claude.setup import HEADLESS

SDK = "claude-agent-sdk"
BARE_WITH_FLAGS = "bare, with the pool's switches"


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
        # This row separates what streaming and flushing cost the CLI from the pool's own cost.
        BARE_WITH_FLAGS: BareCli([claude, *HEADLESS], {"CLAUDE_CODE_EAGER_FLUSH": "1"}),
    }


async def warm(size: Size) -> list[Figure]:
    """`warm`: from handing a running CLI a prompt until the caller has the reply.

    For the pool that is `await session.ask()`, with its writes to disk; the send to the sink
    follows. For bare it ends at the `result` event, and for the SDK at the `ResultMessage`. Each
    has a CLI of its own, with a conversation of the same length, whose first turns are left out.
    """
    async with make_pool(agent("claude")) as pool:
        samples = await warm_samples(pool, _clients, size)
    return [
        against_bare("warm", "Warm turn on Claude Code", samples, WARM_TARGET, SDK, BARE_WITH_FLAGS)
    ]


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
        against_bare(
            "cold", "Cold turn on Claude Code", samples, COLD_TARGET, SDK, BARE_WITH_FLAGS
        ),
        against_bare("woken", "The same after wake()", samples, 0.35, connected, ours="woken"),
    ]
