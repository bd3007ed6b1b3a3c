"""`kvproof replay`."""

from argparse import Namespace
from pathlib import Path
from typing import TextIO

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.results import Result
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import apply_settings, load, load_baseline, name_for_case
from kvproof.harness.cli.measuring import measurement_of
from kvproof.harness.cli.publishing import publish, text_stream
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.files.case_file import case_paths, read_case
from kvproof.harness.isolation.guard import PATIENCE_SECONDS
from kvproof.harness.reports.terminal import header
from kvproof.harness.reports.text import finding_text
from kvproof.harness.workflows.base_gate import judged_on_base, refuse_unless_a_finding
from kvproof.harness.workflows.replay import combined, replay


def _show(path: Path, result: Result, stream: TextIO) -> None:
    verdict = "known" if result.known else result.verdict
    print(printable(f"{verdict}: {path}"), file=stream)
    for finding in result.findings:
        print(finding_text(finding), file=stream)
    stream.flush()


def run(arguments: Namespace) -> Verdict:
    """Read every case and load every target first, so that bad input runs nothing."""
    apply_settings(arguments, ["patience", "baseline", "known_bugs", "junit"])
    patience = arguments.patience or PATIENCE_SECONDS
    baseline = load_baseline(arguments)
    accepted = baseline.with_known_bugs() if arguments.known_bugs else baseline
    cases = {path: read_case(path) for given in arguments.cases for path in case_paths(given)}
    if arguments.on_base:
        baseline = accepted = Baseline()  # The run that saved the cases has applied it.
        for path, saved in cases.items():
            refuse_unless_a_finding(saved, path)
    names = {path: name_for_case(saved, path, arguments.target) for path, saved in cases.items()}
    loaded = {name: load(name, arguments) for name in dict.fromkeys(names.values())}
    measurement = measurement_of(loaded.values(), arguments)
    recorder = measurement.recorder if measurement else None

    versions: dict[str, str] = {}
    for target, _ in loaded.values():
        versions.update(target.versions)
    stream = text_stream(arguments)
    print(header(f"replaying on {', '.join(loaded)}", versions), file=stream, flush=True)

    tests = []
    for path, saved in cases.items():
        target, subject = loaded[names[path]]
        result = replay(saved, path, target, subject, accepted, patience, recorder)
        if arguments.on_base:
            result = judged_on_base(result, saved, path, subject)
        _show(path, result, stream)
        tests.append((str(path), result))
    total = combined([result for _, result in tests])
    if measurement:
        measurement.finish(total)
    for target, subject in loaded.values():
        total.notices += baseline.unmatched(subject.name, target.versions, total.known)
    publish(total, tests, arguments)
    return total.verdict
