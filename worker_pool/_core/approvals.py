"""Decides which of a CLI's requests go to the approver, and which are answered without it."""

import hashlib

from worker_pool._core import effects as do
from worker_pool._core.phases import Retiring
from worker_pool._core.status import TOOL_CALL, WorkerStatus
from worker_pool._core.step import MachineStep
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked

MAX_PENDING = 100
MAX_ALLOWED_CALLS = 500
"""Beyond this number, a session forgets the oldest call that it was told to remember."""


def on_request(step: MachineStep, worker: WorkerStatus, request: ApprovalAsked) -> None:
    phase = worker.phase
    forced_out = isinstance(phase, Retiring) and phase.request and phase.request.force
    # A request can cross an interrupt in the pipe. Its tool must not run after that interrupt.
    stopping = worker.interruption or forced_out
    call = _digest_to_remember(step, request)
    has_taker = request.is_call or step.status.has_approver
    if stopping or not has_taker or len(worker.approvals) >= MAX_PENDING:
        step.effects.append(do.DenyApprovals((request.id,)))
    elif call in step.status.allowed_calls:
        step.effects.append(do.SendApprovalAnswer(ApprovalAnswer(request.id, allow=True)))
    else:
        worker.approvals[request.id] = call
        step.effects.append(do.AskApprover(request))


def on_answer(
    step: MachineStep, worker: WorkerStatus, answer: ApprovalAnswer, *, remember: bool
) -> None:
    """Pass an answer to the worker, unless its request has been denied or withdrawn meanwhile."""
    if answer.id not in worker.approvals:
        return
    call, status = worker.approvals.pop(answer.id), step.status
    if remember and answer.allow and call:
        status.allowed_calls = [*status.allowed_calls, call][-MAX_ALLOWED_CALLS:]
        step.effects.append(do.RecordAllowedCalls(tuple(status.allowed_calls)))
    step.effects.append(do.SendApprovalAnswer(answer))


def digest(request: ApprovalAsked, author: str | None = None) -> str:
    """Return what is the same for one author's calls of one tool with the same command or file."""
    subject = request.input_json if request.subject is None else request.subject
    call = f"{len(request.tool)} {request.tool} {subject}"
    if author is not None:
        call = f"by {len(author)} {author} {call}"
    return hashlib.sha256(call.encode(errors="surrogatepass")).hexdigest()[:32]


def _digest_to_remember(step: MachineStep, request: ApprovalAsked) -> str | None:
    """Neither a question nor a call of a host tool can be allowed for good."""
    if request.is_call:
        return TOOL_CALL
    running = step.status.running
    author = running.prompt.author if running else None
    return None if request.questions else digest(request, author)


def withdraw(step: MachineStep, worker: WorkerStatus, *ids: str) -> None:
    for id in ids:
        worker.approvals.pop(id, None)
    if ids:
        step.effects.append(do.WithdrawApprovals(ids))


def deny_all(step: MachineStep, worker: WorkerStatus) -> None:
    if worker.approvals:
        step.effects.append(do.DenyApprovals(tuple(worker.approvals)))
        worker.approvals.clear()
