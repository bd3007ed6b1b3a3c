"""`kvproof parity`."""

from argparse import Namespace

from kvproof.harness.cases.case import Breach, Verdict
from kvproof.harness.cases.results import Finding
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import load
from kvproof.harness.files.case_file import case_paths, read_case, save_finding
from kvproof.harness.reports.narration import describe_config
from kvproof.harness.reports.terminal import header
from kvproof.harness.workflows.parity import Agreement, compare


def run(arguments: Namespace) -> Verdict:
    """Compare two targets, and show the first difference. One in a drawn case is also saved."""
    given = [read_case(path).case() for each in arguments.cases for path in case_paths(each)]
    (one, subject), (other, _) = (load(name, arguments) for name in arguments.targets)
    what = f"comparing {' with '.join(arguments.targets)}"
    print(header(what, {**one.versions, **other.versions}), flush=True)

    answer = compare((one, other), given, arguments.ops, arguments.seed)
    if isinstance(answer, Breach):
        print(printable(f"INCONCLUSIVE: {answer.message}; run `kvproof check` on each target"))
        return "inconclusive"
    if isinstance(answer, Agreement):
        return _show_agreement(answer)

    case = answer.case
    sides = [f"{name}: {seen}" for name, seen in zip(arguments.targets, answer.seen, strict=True)]
    lines = [f"DIFFERENCE ({describe_config(case)})"]
    lines += [f"  {number}. {op.describe()}" for number, op in enumerate(case.ops, 1)]
    lines += [f"  {side}" for side in sides]
    if not given:
        breach = Breach("parity", ", but ".join(sides), op_index=len(case.ops) - 1)
        finding = Finding(subject, case, breach, notes=[])
        save_finding(finding, arguments.out, arguments.seed, one.versions)
        lines.append(f"  case: {finding.path or finding.unsaved}")
    print(*map(printable, lines), sep="\n")
    return "fail"


def _show_agreement(agreement: Agreement) -> Verdict:
    if agreement.ops == 0:
        print("INCONCLUSIVE: no case can run on both")
        return "inconclusive"
    print(f"PASS: no difference in {agreement.ops:,} ops")
    return "pass"
