"""Build the test functions that `kvproof.testing` hands to a user's suite."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

import pytest

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.results import Finding, Observer, Result, Subject
from kvproof.harness.cases.wording import printable
from kvproof.harness.execution import registry
from kvproof.harness.files.baseline import Baseline, read_baseline
from kvproof.harness.files.case_file import case_file_of, case_paths, read_case
from kvproof.harness.isolation.guard import PATIENCE_SECONDS
from kvproof.harness.reports.text import finding_text
from kvproof.harness.search.searcher import Search
from kvproof.harness.workflows.check import CheckJob
from kvproof.harness.workflows.pytest_plugin import FINDING, SEED
from kvproof.harness.workflows.replay import replay
from kvproof.reference.target import Target, UsageError

PathName = str | os.PathLike[str]

_OPS_TO_REACH_EVERYTHING = 60_000
_SECONDS_MAX = 60
_OPS_TO_JUDGE_REACH = 10_000


def machine_tests(
    target: Target | str,
    *,
    runs: int = 2,
    examples: int | None = None,
    contracts: Sequence[Contract] | None = None,
    baseline: PathName | None = None,
    known_bugs: bool = False,
    ops: int = 12_000,
    patience: float = PATIENCE_SECONDS,
) -> Callable[..., None]:
    """Return a test that searches the target `runs` times, and runs the scale cases once.

    Each run has its own seed. It searches as `check` does, for `ops` ops or until it has reached
    all that a pass needs. The state machines then get `examples` cases per contract: by default,
    as many as the active Hypothesis profile gives.
    """

    @pytest.mark.parametrize("run", [*range(runs), "scale"])
    def test(run: int | str, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        loaded, subject = _load(target)
        accepted = _read_baseline(baseline, known_bugs=known_bugs)
        check = partial(_check, request, _narrowed(loaded, contracts), subject, accepted)
        seed, salt = request.config.stash[SEED], request.node.nodeid
        search = Search(seed, fail_fast=True, patience=patience, salt=salt)
        if run == "scale":
            check(replace(search, only="scale cases"))
            return
        search = replace(search, only="drawn cases")
        most_ops = max(ops, _OPS_TO_REACH_EVERYTHING)
        seconds = _SECONDS_MAX * most_ops / _OPS_TO_REACH_EVERYTHING
        swarmed = check(replace(search, ops=most_ops, seconds=seconds, ops_enough=ops))
        machined = check(replace(search, driver="hypothesis", examples=examples or _examples()))
        if machined.doubts:
            _judge_reach(swarmed)

    return test


def regression_tests(
    folder: PathName,
    target: Target | str,
    *,
    baseline: PathName | None = None,
    known_bugs: bool = False,
    patience: float = PATIENCE_SECONDS,
) -> Callable[..., None]:
    """Return a test that runs once for each case file in `folder`. Each must pass on `target`."""
    root = Path(folder)
    paths = case_paths(root, may_be_empty=True)

    @pytest.mark.parametrize("path", paths, ids=[os.path.relpath(path, root) for path in paths])
    def test(path: Path) -> None:
        accepted = _read_baseline(baseline, known_bugs=known_bugs)
        result = replay(read_case(path), path, *_load(target), accepted, patience)
        if result.findings:
            pytest.fail(finding_text(result.findings[0]), pytrace=False)
        if result.doubts:
            pytest.fail(printable(f"inconclusive: {result.doubts[0]}"), pytrace=False)
        if result.known:
            (entry,) = result.known
            pytest.xfail(printable(entry.reason))

    return test


def _read_baseline(path: PathName | None, *, known_bugs: bool) -> Baseline:
    baseline = read_baseline(Path(path) if path else None)
    return baseline.with_known_bugs() if known_bugs else baseline


def _examples() -> int:
    from hypothesis import settings  # An exported test imports this module, and runs without it.

    return settings().max_examples


def _load(target: Target | str) -> tuple[Target, Subject]:
    if isinstance(target, str):
        return _load_by_name(target)
    return target, Subject(_name_of(target))


@cache
def _load_by_name(name: str) -> tuple[Target, Subject]:
    return registry.load_target(name)


def _name_of(target: Target) -> str:
    """Return the name that `--target` takes. The module that defines it finished loading first."""
    for module_name, module in list(sys.modules.items()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is target:
                return f"{module_name}:{name}"
    return "YOUR_MODULE:YOUR_TARGET"


def _narrowed(target: Target, contracts: Sequence[Contract] | None) -> Target:
    if not contracts:
        return target
    offered = tuple(name for name in get_args(Contract) if getattr(target, name))
    if not set(contracts) <= set(offered):
        raise UsageError(f"contracts={contracts}, but the target offers {offered}")
    left_out: dict[str, Any] = {name: None for name in offered if name not in contracts}
    if not left_out:
        return target
    # The target's own counts may come from a contract that is left out.
    return replace(target, rules=replace(target.rules, must_reach=()), **left_out)


def _check(
    request: pytest.FixtureRequest,
    target: Target,
    subject: Subject,
    baseline: Baseline,
    search: Search,
) -> Result:
    """Run a search, and fail the test on all that counts against it but a lack of reach."""
    __tracebackhide__ = True
    out = Path(request.config.getoption("kvproof_out"))
    job = partial(CheckJob, target, subject, search, out, baseline, Observer())
    try:
        result = job().run()
    except UsageError:
        # CUDA and threads do not survive a fork. A mistake in the adapter is raised again here.
        result = job().run_unwatched()
        warnings.warn("kvproof: the target fails in a fork, so it ran unwatched", stacklevel=1)
    if result.is_interrupted:
        raise KeyboardInterrupt
    for finding in (*result.findings, *result.unconfirmed):
        _fail(request, finding, target)
    if result.is_given_up:
        pytest.fail(printable(f"inconclusive: {result.doubts[0]}"), pytrace=False)
    return result


def _judge_reach(result: Result) -> None:
    """A slow target may run out of time first, and then owes only a hit."""
    if not result.doubts:
        return
    message = printable(f"inconclusive after {result.ops:,} ops: {'; '.join(result.doubts)}")
    if result.ops >= _OPS_TO_JUDGE_REACH or not result.reached["hits"]:
        pytest.fail(message, pytrace=False)
    warnings.warn(f"kvproof: {message}", stacklevel=1)


def _fail(request: pytest.FixtureRequest, finding: Finding, target: Target) -> None:
    if finding.path:  # The case travels with the report, in case this is a remote worker.
        breach = finding.breach
        kind = f"{finding.subject.name}: {breach.property}, {breach.signature} ({breach.cause})"
        text = case_file_of(finding, request.config.stash[SEED], target.versions).text()
        request.node.user_properties.append((FINDING, [kind, finding.path.name, text]))
    pytest.fail(finding_text(finding), pytrace=False)
