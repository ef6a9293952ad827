"""A support bot for a team's channel, which here is your terminal.

    python examples/support_bot.py AGENT     # The name of an agent's class, as in the manual.

Type lines such as `Ann: where is order 1?`. Only Dana, the lead, may ask for a refund.
"""

import asyncio
import sqlite3
import sys
from dataclasses import dataclass

import worker_pool as wp

LEADS = {"Dana"}
db = sqlite3.connect("orders.db", isolation_level=None)
db.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item, refunded_by)")
db.execute("INSERT OR IGNORE INTO orders VALUES (1, 'A red kettle', NULL)")


async def order(id: int) -> dict[str, str | None]:
    """Look up an order."""
    for item, by in db.execute("SELECT item, refunded_by FROM orders WHERE id = ?", (id,)):
        return {"item": item, "refunded_by": by}
    raise wp.ToolError("There is no such order.")


async def refund(id: int, context: wp.ToolContext) -> str:
    """Refund an order."""
    query = "UPDATE orders SET refunded_by = ? WHERE id = ? AND refunded_by IS NULL"
    if not db.execute(query, (context.author, id)).rowcount:
        raise wp.ToolError("There is no such order, or it has been refunded already.")
    return "Refunded."


async def approve(request: wp.ApprovalRequest) -> bool | wp.Deny:
    return (request.tool == "refund" and request.author in LEADS) or wp.Deny("Ask a lead.")


@dataclass
class Triage:
    needs_answer: bool


class Channel(wp.Sink):
    async def send(self, message: wp.Message) -> str:
        print(f"bot: {message.text}", flush=True)
        return message.handle


def tools(start: wp.Start) -> list[wp.Tool]:
    is_triage = start.session_id == "triage"
    return [] if is_triage else [wp.Tool(order), wp.Tool(refund, needs_approval=True)]


async def main(agent: wp.Agent) -> None:
    pool = wp.Pool(agent, state_dir="state", sink=Channel(), approver=approve, tools=tools)
    async with pool:
        while line := await asyncio.to_thread(sys.stdin.readline):
            author, _, text = line.strip().partition(": ")
            if not (author and text):
                continue
            question = f"Does this message need an answer from support? {text}"
            triage = await pool.session("triage").ask(question, schema=Triage, deliver=False)
            if triage.data is None or triage.data["needs_answer"]:
                turn = await pool.session("channel").submit(text, author=author)
                await turn.deliveries()


if __name__ == "__main__":
    asyncio.run(main(getattr(wp, sys.argv[1])()))
