"""The pool, the bare CLI and claude-agent-sdk, all on the pinned Claude Code and the mock model."""

from functools import partial

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage

from scripts.experiments.bench.figures import Figure
from scripts.experiments.bench.measures.contenders import (
    COLD_TARGET,
    PIPES,
    WARM_TARGET,
    Bare,
    Contender,
    Pooled,
    Woken,
    against_bare,
    cold_ms,
    first_turn_ms,
    warm_samples,
)
from scripts.experiments.bench.measures.tools import (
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
SWITCHED = "bare, with the pool's switches"


class Sdk:
    """With its defaults, but for Claude Code's own system prompt, which the others send too."""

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


def _contenders(session: Session) -> dict[str, Contender]:
    claude = str(program("claude"))
    return {
        "pool": Pooled(session),
        "bare": Bare([claude, *PIPES]),
        SDK: Sdk(),
        # Tells the CLI's cost of streaming and flushing from the pool's own.
        SWITCHED: Bare([claude, *HEADLESS], {"CLAUDE_CODE_EAGER_FLUSH": "1"}),
    }


async def warm(size: Size) -> list[Figure]:
    """`warm`: from handing a running CLI a prompt until the caller has the reply.

    For the pool that is `await session.ask()`, with its writes to disk; the send to the sink
    follows. For bare it ends at the `result` event, and for the SDK at the `ResultMessage`. Each
    has a CLI of its own, with a conversation of the same length, whose first turns are left out.
    """
    async with make_pool(agent("claude")) as pool:
        samples = await warm_samples(pool, _contenders, size)
    return [against_bare("warm", "Warm turn on Claude Code", samples, WARM_TARGET, SDK, SWITCHED)]


async def resume(size: Size) -> list[Figure]:
    """`cold`: from a conversation with no process until the caller has the next reply.

    For the pool that is `await session.ask()` on a dormant session. Bare writes its prompt as soon
    as it has started `claude --resume`, and the SDK connects and asks. Stopping is not timed.

    `woken`: `await session.ask()` the moment that `wake()` has returned, against bare's cold time.
    The SDK's figure is its first turn after `connect()`.
    """
    connected = f"{SDK}, once connected"
    async with make_pool(agent("claude")) as pool:
        cold = _contenders(pool.session("cold"))
        runs = {name: partial(cold_ms, one) for name, one in cold.items()}
        runs["woken"] = partial(first_turn_ms, Woken(pool.session("woken")))
        runs[connected] = partial(first_turn_ms, Sdk())
        all_rounds = await interleave(runs, steps(1 + size.resumes))
    samples = {name: times[1:] for name, times in all_rounds.items()}  # The first is no resume.
    return [
        against_bare("cold", "Cold turn on Claude Code", samples, COLD_TARGET, SDK, SWITCHED),
        against_bare("woken", "The same after wake()", samples, 0.35, connected, ours="woken"),
    ]
