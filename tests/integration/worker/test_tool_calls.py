"""What the host makes of a scripted CLI's tool calls."""

from worker_pool import PlanItem


def call(cli, id, tool, **arguments):
    block = {"type": "tool_use", "id": id, "name": tool, "input": arguments}
    cli.emit("assistant", message={"content": [block]})


def finish(cli, id, **fields):
    cli.emit("user", message={"content": [{"type": "tool_result", "tool_use_id": id}]}, **fields)


async def test_only_the_newest_steps_are_kept(chat, cli):
    turn = await chat.submit("question")
    key = await cli.begin()
    for number in range(210):
        call(cli, f"call{number}", "Read", file_path=f"/{number}")
        finish(cli, f"call{number}")
    cli.answer("read", key)
    await turn
    kept = [(step.kind, step.title, step.status) for step in await chat.turn(turn.id).steps()]
    assert kept == [("read", f"/{number}", "done") for number in range(10, 210)]


async def test_the_plan_follows_the_calls_that_change_it(chat, cli):
    turn = await chat.submit("question")
    key = await cli.begin()
    plans = (progress.plan async for progress in turn.stream() if progress.kind == "plan")
    call(cli, "a", "TodoWrite", todos=[{"content": "Look", "status": "completed"}])
    assert await anext(plans) == (PlanItem(text="Look", status="completed"),)
    call(cli, "b", "TaskCreate", subject="Mend")
    finish(cli, "b", tool_use_result={"task": {"id": "1", "subject": "Mend"}})
    assert await anext(plans) == (PlanItem(text="Mend", status="pending"),)
    call(cli, "c", "TaskUpdate", taskId="1", status="in_progress")
    assert await anext(plans) == (PlanItem(text="Mend", status="in_progress"),)
    cli.answer("done", key)
    await turn
