"""`kvproof trace`."""

import contextlib
import json
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cases.configs import with_every_option
from kvproof.harness.cases.wording import printable
from kvproof.harness.cli.loading import load
from kvproof.harness.cli.publishing import text_stream
from kvproof.harness.files.settings import read_settings
from kvproof.harness.reports.plot import check_can_plot, plot
from kvproof.harness.reports.terminal import header
from kvproof.harness.reports.trace_text import trace_lines
from kvproof.harness.workflows.trace import Progress, Trace, TraceResult, replay_trace
from kvproof.harness.workflows.trace_server import Workload
from kvproof.reference.target import Target, UsageError
from kvproof.reference.vocabulary import Config

_CAPACITY_TOKENS_DEFAULT = 2**20
_WORST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "pass")


class _Pass(NamedTuple):
    """One pass over the trace: a target at a capacity."""

    name: str
    target: Target
    capacity_tokens: int
    config: Config


def run(arguments: Namespace) -> Verdict:
    """Replay a trace on each target at each capacity, and return the worst verdict."""
    names = arguments.target or [read_settings(Path.cwd()).target or "builtin"]
    capacities = arguments.capacity_tokens or [_CAPACITY_TOKENS_DEFAULT]
    if arguments.plot:
        check_can_plot(arguments.plot)
    stream = text_stream(arguments)
    runs = []
    with _opened(arguments, passes=len(names) * len(capacities)) as trace:
        targets = {name: load(name, arguments)[0] for name in names}
        passes = [
            _Pass(name, target, capacity, _config(name, target, capacity, arguments))
            for name, target in targets.items()
            for capacity in capacities
        ]
        versions = {name: v for target in targets.values() for name, v in target.versions.items()}
        print(header(f"replaying {arguments.file}", versions), file=stream, flush=True)
        for each in passes:
            result = _replay(trace, each, Workload(arguments.decode, arguments.concurrency))
            runs.append(_json_value(each, result))
            print(*map(printable, trace_lines(runs[-1])), sep="\n", file=stream, flush=True)
            if result.is_interrupted:
                print("kvproof: interrupted", file=sys.stderr)
                break

    worst: Verdict = min((each["verdict"] for each in runs), key=_WORST_FIRST.index)
    if arguments.json:
        print(json.dumps({**runs[0], "verdict": worst, "runs": runs}, indent=2))
    if arguments.plot:
        plot(runs, arguments.plot)
    return worst


@contextlib.contextmanager
def _opened(arguments: Namespace, passes: int) -> Iterator[Trace]:
    """A pipe that must be read more than once goes to a scratch file first."""
    is_stdin = arguments.file == "-"
    with contextlib.ExitStack() as stack:
        try:
            file = sys.stdin.buffer if is_stdin else stack.enter_context(open(arguments.file, "rb"))
            if passes > 1 and not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
        except OSError as error:
            raise UsageError(f"{arguments.file}: cannot be read: {error.strerror}") from None
        if file.isatty():
            raise UsageError("standard input is a terminal; name a trace file, or pipe one in")
        name = "standard input" if is_stdin else arguments.file
        yield Trace(file.fileno(), name, arguments.hash_tokens, arguments.limit)


def _config(name: str, target: Target, capacity: int, arguments: Namespace) -> Config:
    size, rules = arguments.block_size, target.rules
    if target.cache is None or ("full",) not in rules.layouts:
        raise UsageError(
            f"a trace needs the Cache contract with full attention, and {name} does not offer it"
        )
    tokens = {"capacity": capacity, "host": arguments.host_tokens, "disk": arguments.disk_tokens}
    for tier, count in tokens.items():
        if 0 < count < size:
            raise UsageError(f"--{tier}-tokens {count} is less than one block of {size}")
        if count and tier not in ("capacity", *rules.lower_tiers):
            raise UsageError(f"--{tier}-tokens: {name} has no {tier} tier")
    if rules.extra_blocks is None:
        raise UsageError(f"a trace needs slots that index a pool, and those of {name} do not")
    config = Config(
        block_size=size,
        num_blocks=capacity // size,
        host_blocks=tokens["host"] // size,
        disk_blocks=tokens["disk"] // size,
    )
    return with_every_option(config, rules)


def _replay(trace: Trace, each: _Pass, workload: Workload) -> TraceResult:
    layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}"
    with tqdm(total=1.0, disable=None, leave=False, bar_format=layout) as bar:

        def show(progress: Progress) -> None:
            bar.set_description_str(f"{progress.totals.requests:,} requests", refresh=False)
            bar.update(min(progress.fraction, 1.0) - bar.n)

        return replay_trace(trace, each.target, each.config, workload, show)


def _json_value(each: _Pass, result: TraceResult) -> dict[str, Any]:
    findings = []
    if breach := result.breach:
        findings.append(
            {"property": breach.property, "message": breach.message, "stack": breach.stack}
        )
    return {
        "verdict": result.verdict,
        "target": each.name,
        "capacity_tokens": each.capacity_tokens,
        **vars(result.totals),
        "findings": findings,
    }
