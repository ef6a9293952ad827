"""Host tools that tests share. They can be sent to a host in another process."""

import asyncio
from pathlib import Path

from tests.support.contract_bot import PNG
from tests.support.waiting import until
from worker_pool import Tool, ToolContext, ToolError


async def add(a: int, b: int = 1) -> dict:
    """Add two numbers."""
    return {"sum": a + b}


async def whoami(context: ToolContext) -> str:
    return f"for {context.author} in {context.session_id}/{context.turn_id} {context.metadata}"


async def picture() -> bytes:
    return PNG


async def refuse() -> str:
    raise ToolError("No such ticket.")


async def held(path: str) -> str:
    """Add a line to the file, and return once the file has a line "go"."""
    note(path, "began")
    try:
        await until(lambda: "go" in lines(path))
    except asyncio.CancelledError:
        note(path, "cancelled")
        raise
    return "released"


async def refund(amount: int) -> str:
    return f"refunded {amount}"


TOOLS = [add, whoami, picture, refuse, held, Tool(refund, needs_approval=True)]


def tools_of(start):
    return TOOLS


def note(path, line):
    with open(path, "a") as file:
        file.write(f"{line}\n")


def lines(path):
    return Path(path).read_text().split() if Path(path).exists() else []
