"""Build the test functions that `kvproof.testing` hands to a user's suite."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import pytest

from kvproof.harness.cases.case import Contract, Outcome
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.results import Finding, Subject
from kvproof.harness.cases.wording import printable
from kvproof.harness.execution import registry
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.single_case import QUICK_SECONDS
from kvproof.harness.files.baseline import Baseline, read_baseline
from kvproof.harness.files.case_file import case_file_of, case_paths, read_case, save_finding
from kvproof.harness.isolation.guard import PATIENCE_SECONDS
from kvproof.harness.reports.text import finding_text
from kvproof.harness.search.scale_cases import scale_cases
from kvproof.harness.search.triage import Triage
from kvproof.harness.workflows.pytest_plugin import FINDING, SEED
from kvproof.harness.workflows.replay import replay
from kvproof.reference.target import Target, UsageError

PathName = str | os.PathLike[str]


def machine_tests(
    target: Target | str,
    *,
    runs: int = 2,
    examples: int | None = None,
    contracts: Sequence[Contract] | None = None,
    baseline: PathName | None = None,
) -> Callable[..., None]:
    """Return a test that runs the target's state machines `runs` times, and the scale cases once.

    Each run has its own seed, and `examples` cases per contract: by default, as many as the
    active Hypothesis profile gives.
    """

    @pytest.mark.parametrize("run", [*range(runs), "scale"])
    def test(run: int | str, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        loaded, subject = _load(target)
        is_known = partial(_read_baseline(baseline).known, subject.name)
        executor = Executor(loaded)
        profile = _narrowed(self_check(executor), contracts)
        if run == "scale":
            outcomes = _scale_outcomes(executor, profile)
        else:
            seed = f"{request.config.stash[SEED]}/{request.node.nodeid}"
            outcomes = _machine_outcomes(executor, profile, examples, seed)

        triage = Triage(loaded, profile, PATIENCE_SECONDS, is_known)
        reached: Counter[str] = Counter()
        for outcome in outcomes:
            reached += outcome.reached
            if outcome.breach and not is_known(outcome):
                *_, best = triage.in_process(outcome)
                if best and best.breach:
                    _fail(request, Finding(subject, best.case, best.breach, best.notes), loaded)
        if not reached["hits"]:
            pytest.fail("inconclusive: no case reached a hit; raise `examples`", pytrace=False)

    return test


def regression_tests(
    folder: PathName, target: Target | str, *, baseline: PathName | None = None
) -> Callable[..., None]:
    """Return a test that runs once for each case file in `folder`. Each must pass on `target`."""
    root = Path(folder)
    paths = case_paths(root, may_be_empty=True)

    @pytest.mark.parametrize("path", paths, ids=[os.path.relpath(path, root) for path in paths])
    def test(path: Path) -> None:
        known = _read_baseline(baseline)
        result = replay(read_case(path), path, *_load(target), known, PATIENCE_SECONDS)
        if result.findings:
            pytest.fail(finding_text(result.findings[0]), pytrace=False)
        if result.doubts:
            pytest.fail(printable(f"inconclusive: {result.doubts[0]}"), pytrace=False)
        if result.known:
            (entry,) = result.known
            pytest.xfail(printable(entry.reason))

    return test


def _read_baseline(path: PathName | None) -> Baseline:
    return read_baseline(Path(path) if path else None)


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


def _narrowed(profile: Profile, contracts: Sequence[Contract] | None) -> Profile:
    if not contracts:
        return profile
    if not set(contracts) <= set(profile.contracts):
        raise UsageError(f"contracts={contracts}, but the target offers {profile.contracts}")
    return replace(profile, contracts=tuple(contracts))


def _scale_outcomes(executor: Executor, profile: Profile) -> Iterator[Outcome]:
    cases = scale_cases(profile)
    if not cases:
        pytest.skip("only the tree and cache contracts have scale cases")
    return map(executor.run, cases)


def _machine_outcomes(
    executor: Executor, profile: Profile, examples: int | None, seed: str
) -> Iterator[Outcome]:
    # An exported test imports this module too, and must run without Hypothesis.
    from hypothesis import settings

    from kvproof.harness.search.machines import run_machine

    executor.guard.patience = QUICK_SECONDS
    for contract in profile.contracts:
        left = examples or settings().max_examples
        while left > 0:  # A failure ends a machine's run, and a known one must not end the test.
            outcomes = run_machine(
                executor, profile, contract, settings(max_examples=left), f"{seed}/{left}"
            )
            if not outcomes:
                break
            left -= len(outcomes)
            yield from outcomes


def _fail(request: pytest.FixtureRequest, finding: Finding, target: Target) -> None:
    seed = request.config.stash[SEED]
    save_finding(finding, Path(request.config.getoption("kvproof_out")), seed, target.versions)
    if finding.path:  # The case travels with the report, in case this is a remote worker.
        kind = f"{finding.subject.name}: {finding.breach.property}, {finding.breach.signature}"
        text = case_file_of(finding, seed, target.versions).text()
        request.node.user_properties.append((FINDING, [kind, finding.path.name, text]))
    pytest.fail(finding_text(finding), pytrace=False)
