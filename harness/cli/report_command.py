"""`kvproof report`."""

from argparse import Namespace

from kvproof.harness.cases.case import Breach, Case, Verdict
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import load, name_for_case
from kvproof.harness.execution.adapter_check import watched_self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.single_case import run_isolated
from kvproof.harness.files.case_file import read_case
from kvproof.harness.files.writing import write_atomically
from kvproof.harness.isolation.guard import PATIENCE_SECONDS, Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Send, messages_from
from kvproof.harness.reports.html_report import report_page
from kvproof.harness.reports.narration import describe_config, describe_steps
from kvproof.harness.reports.view import View
from kvproof.harness.search.triage import CONFIRMING_FACTOR
from kvproof.harness.workflows.walkthrough import view_of
from kvproof.reference.target import Target, UsageError

_STEPS_MAX = 1000


def _require_capabilities(target: Target, case: Case, arguments: Namespace) -> None:
    def work(journal: Journal, send: Send) -> None:
        send(watched_self_check(target, journal, PATIENCE_SECONDS).lacks(case))

    for lacking in messages_from(work, PATIENCE_SECONDS):
        if isinstance(lacking, list) and lacking:
            raise UsageError(f"{arguments.case}: needs what the target lacks: {', '.join(lacking)}")


def _views(target: Target, case: Case, breach: Breach | None) -> list[View]:
    """Return a view for each step. A call that hangs or crashes keeps the view from before it."""
    ops = (*case.ops, *(breach.ending if breach else ()))
    is_fatal = breach is not None and breach.property in ("terminates", "no-crash")

    def work(journal: Journal, send: Send) -> None:
        with Guard(pulse=journal.pulse) as guard:
            execution = Executor(target, guard, journal).start(case.contract, case.config)
            for op in ops[: len(ops) - is_fatal]:
                execution.apply(op)
                if execution.run:
                    send(view_of(execution.run, target.rules.shared_pool))

    views = [view for view in messages_from(work, PATIENCE_SECONDS) if isinstance(view, View)]
    return views + (views[-1:] or [View()]) * (len(ops) - len(views))


def run(arguments: Namespace) -> Verdict:
    saved = read_case(arguments.case)
    out = arguments.out or arguments.case.with_suffix(".html")
    if len(saved.ops) > _STEPS_MAX:
        raise UsageError(f"{arguments.case}: at ops: a report draws at most {_STEPS_MAX:,} ops")
    if out.resolve() == arguments.case.resolve():
        raise UsageError(f"{out}: the report would overwrite its case; choose another --out")
    target, subject = load(name_for_case(saved, arguments.case, arguments.target), arguments)
    _require_capabilities(target, saved.case(), arguments)
    outcome = run_isolated(target, saved.case(), PATIENCE_SECONDS, CONFIRMING_FACTOR)
    breach, case = outcome.breach, outcome.case
    steps = list(
        zip(describe_steps(case, outcome.notes, breach), _views(target, case, breach), strict=True)
    )
    title = (
        f"{subject.name} breaks {breach.property}" if breach else f"{subject.name} passes this case"
    )
    page = report_page(title, describe_config(case), steps or [("build the cache", View())], breach)
    write_atomically(out, page)
    print(printable(f"{title}; wrote {out}"))
    return "pass"
