"""`kvproof parity`."""

from argparse import Namespace
from collections.abc import Callable, Iterator

from kvproof.harness.cases.case import Breach, Case, Outcome, Verdict
from kvproof.harness.cases.results import Finding
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import load
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.files.case_file import case_paths, read_case, save_finding
from kvproof.harness.isolation.guard import PATIENCE_SECONDS, Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.reports.narration import describe_config, describe_op
from kvproof.harness.reports.terminal import header
from kvproof.harness.search.swarm import swarm
from kvproof.harness.workflows.parity import Difference, first_difference, shortest_difference
from kvproof.reference.target import UsageError


def _drawn(
    outcomes: Iterator[Outcome], can_run: Callable[[Case], bool], ops: int
) -> Iterator[Case]:
    """A case that only one target can run costs one op, so that the budget always ends."""
    while ops > 0:
        case = next(outcomes).case
        ops -= max(len(case.ops) * can_run(case), 1)
        yield case


def run(arguments: Namespace) -> Verdict:
    given = [read_case(path).case() for each in arguments.cases for path in case_paths(each)]
    (one, subject), (other, _) = (load(name, arguments) for name in arguments.targets)
    print(
        header(f"comparing {' with '.join(arguments.targets)}", {**one.versions, **other.versions}),
        flush=True,
    )

    def work(journal: Journal, send: Send) -> None:
        guard = Guard(pulse=journal.pulse)
        pair = Executor(one, guard, journal), Executor(other, guard, journal)
        profiles = [self_check(executor, journal) for executor in pair]

        def can_run(case: Case) -> bool:
            return not any(profile.lacks(case) for profile in profiles)

        for case in given:
            if lacking := [need for profile in profiles for need in profile.lacks(case)]:
                raise UsageError(f"a case needs what a target lacks: {', '.join(lacking)}")
        compared = 0
        outcomes = swarm(pair[0], profiles[0], str(arguments.seed))
        for case in filter(can_run, given or _drawn(outcomes, can_run, arguments.ops)):
            if difference := first_difference(pair, case):
                return send(difference if given else shortest_difference(pair, difference, can_run))
            compared += len(case.ops)
        return send(compared)

    (answer,) = messages_from(work, PATIENCE_SECONDS)
    if isinstance(answer, Death):
        print(
            printable(f"INCONCLUSIVE: {answer.breach.message}; run `kvproof check` on each target")
        )
        return "inconclusive"
    if not isinstance(answer, Difference):
        print(
            f"PASS: no difference in {answer:,} ops"
            if answer
            else "INCONCLUSIVE: no case can run on both"
        )
        return "pass" if answer else "inconclusive"
    case = answer.case
    lines = [
        f"DIFFERENCE ({describe_config(case)})",
        *(f"  {n}. {describe_op(op)}" for n, op in enumerate(case.ops, 1)),
    ]
    sides = [f"{name}: {seen}" for name, seen in zip(arguments.targets, answer.seen, strict=True)]
    lines += [f"  {side}" for side in sides]
    if not given:
        finding = Finding(
            subject, case, Breach("parity", ", but ".join(sides), op_index=len(case.ops) - 1), []
        )
        save_finding(finding, arguments.out, arguments.seed, one.versions)
        lines.append(f"  case: {finding.path or finding.unsaved}")
    print(*map(printable, lines), sep="\n")
    return "fail"
