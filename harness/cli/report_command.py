"""`kvproof report`."""

from argparse import Namespace

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import load, name_for_case
from kvproof.harness.files.case_file import read_case
from kvproof.harness.files.writing import write_atomically
from kvproof.harness.reports.html_report import report_page
from kvproof.harness.reports.narration import ToldStep, describe_config, with_details
from kvproof.harness.reports.view import View
from kvproof.harness.workflows.walkthrough import walk_through, what_it_lacks
from kvproof.reference.target import UsageError

_STEPS_MAX = 1000


def run(arguments: Namespace) -> Verdict:
    """Write a page that steps through a case. It succeeds whether or not the case fails."""
    saved = read_case(arguments.case)
    out = arguments.out or arguments.case.with_suffix(".html")
    if len(saved.ops) > _STEPS_MAX:
        raise UsageError(f"{arguments.case}: at ops: a report draws at most {_STEPS_MAX:,} ops")
    if out.resolve() == arguments.case.resolve():
        raise UsageError(f"{out}: the report would overwrite its case; choose another --out")
    target, subject = load(name_for_case(saved, arguments.case, arguments.target), arguments)
    if lacking := what_it_lacks(target, saved.case()):
        raise UsageError(f"{arguments.case}: needs what the target lacks: {', '.join(lacking)}")

    walkthrough = walk_through(target, saved.case())
    outcome = walkthrough.outcome
    case, breach = outcome.case, outcome.breach
    told = with_details(case, outcome.notes, breach, walkthrough.details)
    steps = list(zip(told, walkthrough.views, strict=True))
    steps = steps or [(ToldStep("build the cache", []), View())]
    verdict = f"breaks {breach.property}" if breach else "passes this case"
    title = f"{subject.name} {verdict}"
    page = report_page(title, describe_config(case), steps, breach)
    write_atomically(out, page)
    print(printable(f"{title}; wrote {out}"))
    return "pass"
