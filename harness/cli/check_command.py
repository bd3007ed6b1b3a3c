"""`kvproof check`."""

import secrets
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kvproof.harness.cases.case import Verdict
from kvproof.harness.cli.arguments import OUT_DEFAULT, UNSHARDED
from kvproof.harness.cli.loading import apply_settings, load, load_baseline
from kvproof.harness.cli.measuring import measurement_of
from kvproof.harness.cli.pinning import pins_from
from kvproof.harness.cli.publishing import publish, text_stream
from kvproof.harness.files.settings import read_settings
from kvproof.harness.isolation.guard import PATIENCE_SECONDS
from kvproof.harness.reports.terminal import Terminal, header
from kvproof.harness.search.searcher import Search
from kvproof.harness.workflows.check import CheckJob
from kvproof.reference.target import UsageError


def _needs_guidance(arguments: Namespace) -> bool:
    return arguments.corpus is not None or arguments.changed is not None


def _settings_that_apply(arguments: Namespace) -> list[str]:
    names = ["target", "seed", "patience", "out", "baseline", "known_bugs", "junit"]
    if not _needs_guidance(arguments):
        names.append("driver")
    # A budget on the command line replaces the settings' whole budget, of either kind.
    has_budget = arguments.seconds or arguments.ops or arguments.depth
    if not has_budget:
        names += ["seconds", "ops"]
    if arguments.driver != "exhaustive":
        names.append("jobs")
    return names


def _search(arguments: Namespace) -> Search:
    search = Search(
        seed=secrets.randbelow(2**32) if arguments.seed is None else arguments.seed,
        driver=arguments.driver or ("guided" if _needs_guidance(arguments) else "swarm"),
        seconds=arguments.seconds,
        ops=arguments.ops,
        depth=arguments.depth,
        contract=arguments.contract,
        jobs=arguments.jobs or 1,
        shard=arguments.shard,
        fail_fast=arguments.fail_fast,
        patience=arguments.patience or PATIENCE_SECONDS,
        corpus=arguments.corpus,
        changed=arguments.changed,
    )
    if search.driver != "guided" and _needs_guidance(arguments):
        raise UsageError("--corpus and --changed apply only with --driver guided")
    if search.driver != "exhaustive" and search.depth:
        raise UsageError("--depth applies only with --driver exhaustive")
    if search.driver == "exhaustive" and (search.jobs > 1 or search.shard != UNSHARDED):
        raise UsageError(
            "the exhaustive driver runs in one process; split its work with --contract"
        )
    return search


def _title(target_name: str, search: Search) -> str:
    title = f"checking {target_name} with seed {search.seed}, driver {search.driver}"
    if search.shard != UNSHARDED:
        index, count = search.shard
        title += f", shard {index}/{count}"
    if search.pins.values:
        title += f", pinning {search.pins.describe()}"
    return title


def run(arguments: Namespace) -> Verdict:
    """Search one target, and print each finding as soon as it is shrunk."""
    apply_settings(arguments, _settings_that_apply(arguments))
    search = _search(arguments)
    baseline = load_baseline(arguments)
    out = arguments.out or OUT_DEFAULT
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out}: --out must be a folder")
    target, subject = load(arguments.target or "builtin", arguments)
    flags, settings = dict(arguments.option or ()), read_settings(Path.cwd()).options or {}
    search = replace(search, pins=pins_from(flags, settings, subject.name, target.rules))
    measurement = measurement_of([(target, subject)], arguments)
    recorder = measurement.recorder if measurement else None
    stream = text_stream(arguments)
    print(header(_title(subject.name, search), target.versions), file=stream, flush=True)
    accepted = baseline.with_known_bugs() if arguments.known_bugs else baseline
    with closing(Terminal(stream)) as terminal:
        result = CheckJob(target, subject, search, out, accepted, terminal, recorder).run()
    if measurement:
        measurement.finish(result)
    result.notices += baseline.unmatched(subject.name, target.versions, result.known)
    publish(result, [("check", result)], arguments)
    return result.verdict
