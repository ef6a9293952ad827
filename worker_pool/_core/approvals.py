"""Decides which of a CLI's requests go to the approver, and which are denied without it."""

from worker_pool._core import effects as do
from worker_pool._core.phases import Retiring
from worker_pool._core.status import Generation
from worker_pool._core.step import Step
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked

MAX_PENDING = 100


def on_request(step: Step, worker: Generation, request: ApprovalAsked) -> None:
    phase = worker.phase
    forced_out = isinstance(phase, Retiring) and phase.request and phase.request.force
    # A request can cross an interrupt in the pipe. Its tool must not run after that interrupt.
    stopping = worker.interruption or forced_out
    if stopping or not step.status.has_approver or len(worker.approvals) >= MAX_PENDING:
        step.effects.append(do.DenyApprovals((request.id,)))
    else:
        worker.approvals.append(request.id)
        step.effects.append(do.AskApprover(request))


def on_answer(step: Step, worker: Generation, answer: ApprovalAnswer) -> None:
    """An answer to a request that has been denied or withdrawn meanwhile is dropped."""
    if answer.id in worker.approvals:
        worker.approvals.remove(answer.id)
        step.effects.append(do.SendApprovalAnswer(answer))


def withdraw(step: Step, worker: Generation, *ids: str) -> None:
    worker.approvals = [id for id in worker.approvals if id not in ids]
    if ids:
        step.effects.append(do.WithdrawApprovals(ids))


def deny_all(step: Step, worker: Generation) -> None:
    if worker.approvals:
        step.effects.append(do.DenyApprovals(tuple(worker.approvals)))
        worker.approvals = []
