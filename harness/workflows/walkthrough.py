"""Run a case again an op at a time, and keep a view of the target after each."""

from dataclasses import dataclass

from kvproof.harness.cases.case import Case, Outcome
from kvproof.harness.execution.adapter_check import watched_self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.single_case import run_isolated
from kvproof.harness.isolation.guard import PATIENCE_SECONDS, Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Send, messages_from
from kvproof.harness.reports.view import View
from kvproof.harness.workflows.viewer import view_of
from kvproof.reference.target import Target


@dataclass(frozen=True)
class Walkthrough:
    """A case's outcome, with a view for each op and for each step of a breach's ending."""

    outcome: Outcome
    views: list[View]
    details: list[list[str]]  # What happened inside each.


def what_it_lacks(target: Target, case: Case) -> list[str]:
    """Name what the case needs and the target does not offer. If it dies first, name nothing."""

    def work(journal: Journal, send: Send) -> None:
        send(watched_self_check(target, journal, PATIENCE_SECONDS).lacks(case))

    (answer,) = messages_from(work, PATIENCE_SECONDS)
    return answer if isinstance(answer, list) else []


def walk_through(target: Target, case: Case) -> Walkthrough:
    """Run the case once for its outcome, and once more to look, since looking makes calls."""
    outcome = run_isolated(target, case, PATIENCE_SECONDS)
    breach = outcome.breach
    ops = (*outcome.case.ops, *(breach.ending if breach else ()))
    is_fatal = breach is not None and breach.property in ("terminates", "no-crash")
    safe_ops = ops[:-1] if is_fatal else ops

    def work(journal: Journal, send: Send) -> None:
        with Guard(pulse=journal.pulse) as guard:
            execution = Executor(target, guard, journal).start(
                outcome.case.contract, outcome.case.config
            )
            for op in safe_ops:
                execution.apply(op)
                if execution.run:
                    send(view_of(execution.run))
            if execution.run:
                send(execution.run.log.details())

    messages = list(messages_from(work, PATIENCE_SECONDS))
    views = [view for view in messages if isinstance(view, View)]
    # An outcome has details only with a breach.
    details = outcome.details or next((each for each in messages if isinstance(each, list)), [])
    # An op that hangs or crashes keeps the view from before it.
    last_view = views[-1] if views else View()
    return Walkthrough(outcome, views + [last_view] * (len(ops) - len(views)), details)
