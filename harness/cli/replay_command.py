"""`kvproof replay`."""

from argparse import Namespace

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import apply_settings, load, load_baseline, name_for_case
from kvproof.harness.cli.publishing import publish, text_stream
from kvproof.harness.files.case_file import case_paths, read_case
from kvproof.harness.isolation.guard import PATIENCE_SECONDS
from kvproof.harness.reports.terminal import header
from kvproof.harness.reports.text import finding_text
from kvproof.harness.workflows.replay import combined, replay


def run(arguments: Namespace) -> Verdict:
    apply_settings(arguments, ["patience", "baseline", "junit"])
    baseline, stream = load_baseline(arguments), text_stream(arguments)
    files = {path: read_case(path) for given in arguments.cases for path in case_paths(given)}
    names = {path: name_for_case(saved, path, arguments.target) for path, saved in files.items()}
    loaded = {name: load(name, arguments) for name in dict.fromkeys(names.values())}
    versions = {name: v for target, _ in loaded.values() for name, v in target.versions.items()}
    print(header(f"replaying on {', '.join(loaded)}", versions), file=stream, flush=True)
    tests = []
    for path, saved in files.items():
        result = replay(
            saved, path, *loaded[names[path]], baseline, arguments.patience or PATIENCE_SECONDS
        )
        tests.append((str(path), result))
        verdict = "known" if result.known else result.verdict
        print(
            printable(f"{verdict}: {path}"),
            *map(finding_text, result.findings),
            sep="\n",
            file=stream,
            flush=True,
        )
    total = combined([result for _, result in tests])
    publish(total, tests, arguments)
    return total.verdict
