"""`kvproof trace`."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from kvproof.harness.cases.case import Breach, Verdict
from kvproof.harness.cases.configs import with_every_option
from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import counted, printable
from kvproof.harness.cli.loading import load
from kvproof.harness.cli.publishing import text_stream
from kvproof.harness.execution.adapter_check import watched_self_check
from kvproof.harness.files.settings import read_settings
from kvproof.harness.files.trace_file import TraceReader
from kvproof.harness.isolation.guard import Guard
from kvproof.harness.isolation.journal import Journal
from kvproof.harness.isolation.watchdog import Death, Send, messages_from
from kvproof.harness.reports.plot import check_can_plot, plot
from kvproof.harness.reports.terminal import header
from kvproof.harness.workflows.trace import Server, Totals
from kvproof.reference.target import Target, UsageError
from kvproof.reference.vocabulary import Config

_PATIENCE_SECONDS = 120.0  # Real pools take a while to build, and a pipe may be slow.


@contextlib.contextmanager
def _opened(name: str, passes: int) -> Iterator[int]:
    """Yield a descriptor. A pipe that must be read more than once goes to a scratch file first."""
    with contextlib.ExitStack() as stack:
        try:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
            if passes > 1 and not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
        except OSError as error:
            raise UsageError(f"{name}: cannot be read: {error.strerror}") from None
        if file.isatty():
            raise UsageError("standard input is a terminal; name a trace file, or pipe one in")
        yield file.fileno()


def _config(name: str, target: Target, capacity: int, arguments: Namespace) -> Config:
    size = arguments.block_size
    if target.cache is None or ("full",) not in target.rules.layouts:
        raise UsageError(
            f"a trace needs the Cache contract with full attention, and {name} does not offer it"
        )
    tokens = {"capacity": capacity, "host": arguments.host_tokens, "disk": arguments.disk_tokens}
    for tier, count in tokens.items():
        if 0 < count < size:
            raise UsageError(f"--{tier}-tokens {count} is less than one block of {size}")
        if count and tier not in ("capacity", *target.rules.lower_tiers):
            raise UsageError(f"--{tier}-tokens: {name} has no {tier} tier")
    if target.rules.extra_blocks is None:
        raise UsageError(f"a trace needs slots that index a pool, and those of {name} do not")
    config = Config(
        size,
        capacity // size,
        host_blocks=tokens["host"] // size,
        disk_blocks=tokens["disk"] // size,
    )
    return with_every_option(config, target.rules)


def _replay(
    target: Target, config: Config, descriptor: int, arguments: Namespace
) -> tuple[Totals, Breach | None]:
    source = "standard input" if arguments.file == "-" else arguments.file
    size = os.fstat(descriptor).st_size

    def work(journal: Journal, send: Send) -> None:
        totals, reported = Totals(), 0.0

        def progress() -> None:
            nonlocal reported
            if time.monotonic() - reported > 0.1:
                reported = time.monotonic()
                of_limit = totals.requests / arguments.limit if arguments.limit else 0
                send((totals, max(file.tell() / size if size else 0, of_limit)))

        watched_self_check(target, journal, _PATIENCE_SECONDS)
        journal.begin("cache", config)
        with (
            open(descriptor, "rb", closefd=False) as file,
            Guard(_PATIENCE_SECONDS, pulse=journal.pulse) as guard,
        ):
            if size:
                file.seek(0)
            requests = islice(TraceReader(file, source, arguments.hash_tokens), arguments.limit)
            try:
                Server(
                    target, config, guard, totals, arguments.decode, arguments.concurrency
                ).serve(requests, progress)
            except Violation as violation:
                send(Breach.of(violation, None))
        send((totals, 1.0))

    totals, breach = Totals(), None
    with tqdm(
        total=1.0,
        disable=None,
        leave=False,
        bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}",
    ) as bar:
        for message in messages_from(work, _PATIENCE_SECONDS):
            if isinstance(message, tuple):
                totals = message[0]
                bar.set_description_str(f"{totals.requests:,} requests", refresh=False)
                bar.update(min(message[1], 1.0) - bar.n)
            elif isinstance(message, Death | Breach):
                breach = message.breach if isinstance(message, Death) else message
    if not breach and not totals.requests + totals.too_long:
        raise UsageError(f"{source}: the trace holds no requests")
    return totals, breach


def _lines(run: dict[str, Any]) -> Iterator[str]:
    ratio = run["hit_tokens"] / max(run["prompt_tokens"], 1)
    yield (
        f"{run['verdict'].upper()}: {run['target']} at {run['capacity_tokens']:,} tokens:"
        f" {counted(run['requests'], 'request')},"
        f" {run['hit_tokens']:,} of {run['prompt_tokens']:,} prompt tokens reused ({ratio:.2%}),"
        f" {run['target_seconds']:.2f} s in the target"
    )
    if len(run["hit_tokens_by_tier"]) > 1:
        yield "  hits by tier: " + ", ".join(
            f"{tier} {n:,}" for tier, n in run["hit_tokens_by_tier"].items()
        )
    if run["output_tokens"]:
        yield f"  {run['output_tokens']:,} tokens generated, {run['preemptions']:,} preemptions"
    if run["too_long"]:
        yield f"  {run['too_long']:,} requests were longer than the cache, and are left out"
    for finding in run["findings"]:
        yield f"  {finding['property']}: {finding['message']}"
        yield from (f"    {frame}" for frame in finding["stack"])


def run(arguments: Namespace) -> Verdict:
    names = arguments.target or [read_settings(Path.cwd()).target or "builtin"]
    capacities = arguments.capacity_tokens or [2**20]
    if arguments.plot:
        check_can_plot(arguments.plot)
    stream, runs = text_stream(arguments), []
    with _opened(arguments.file, len(names) * len(capacities)) as descriptor:
        targets = {name: load(name, arguments)[0] for name in names}
        configs = [
            (name, n, _config(name, target, n, arguments))
            for name, target in targets.items()
            for n in capacities
        ]
        versions = {name: v for target in targets.values() for name, v in target.versions.items()}
        print(header(f"replaying {arguments.file}", versions), file=stream, flush=True)
        for name, capacity, config in configs:
            totals, breach = _replay(targets[name], config, descriptor, arguments)
            verdict = "fail" if breach else "pass" if totals.requests else "inconclusive"
            shown = ("property", "message", "stack")
            findings = [{key: getattr(breach, key) for key in shown}] if breach else []
            runs.append(
                {
                    "verdict": verdict,
                    "target": name,
                    "capacity_tokens": capacity,
                    **vars(totals),
                    "findings": findings,
                }
            )
            print(*map(printable, _lines(runs[-1])), sep="\n", file=stream, flush=True)
    verdicts = {each["verdict"] for each in runs}
    overall: Verdict = (
        "fail" if "fail" in verdicts else "inconclusive" if "inconclusive" in verdicts else "pass"
    )
    if arguments.json:
        print(json.dumps({**runs[0], "verdict": overall, "runs": runs}, indent=2))
    if arguments.plot:
        plot(runs, arguments.plot)
    return overall
