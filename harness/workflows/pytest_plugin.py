"""Options and a summary for `kvproof.testing`. A suite that does not use it loads only this."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

FINDING = "kvproof finding"
SEED = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--kvproof-seed` and `--kvproof-out`."""
    group = parser.getgroup("kvproof")
    group.addoption(
        "--kvproof-seed",
        default="0",
        metavar="N",
        help="seed of the state machines, or 'random' (default 0)",
    )
    group.addoption(
        "--kvproof-out", default="kvproof-cases", metavar="DIR", help="where failing cases go"
    )


def pytest_configure(config: pytest.Config) -> None:
    """Settle the run's seed. One of xdist's workers takes its controller's."""
    from_controller = getattr(config, "workerinput", {})
    seed = from_controller.get("kvproof_seed", config.getoption("kvproof_seed"))
    if seed != "random" and not str(seed).isdecimal():
        raise pytest.UsageError(f"--kvproof-seed: {seed!r} is neither a whole number nor 'random'")
    config.stash[SEED] = secrets.randbelow(2**32) if seed == "random" else int(seed)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """Give xdist's workers one seed. Each test then derives its own from that and its id."""
    node.workerinput["kvproof_seed"] = node.config.stash[SEED]


def pytest_report_header(config: pytest.Config) -> str | None:
    """Show a random seed, so that the run can be repeated."""
    is_random = config.getoption("kvproof_seed") == "random"
    return f"kvproof: --kvproof-seed={config.stash[SEED]}" if is_random else None


def _shortest_cases(reports: Iterable[Any]) -> dict[str, tuple[str, str]]:
    """Return, for each kind of finding, the file name and the text of its shortest case."""
    found = []
    for report in reports:
        found += [value for key, value in getattr(report, "user_properties", ()) if key == FINDING]
    longest_first = sorted(found, key=lambda finding: len(finding[-1]), reverse=True)
    return {kind: (name, text) for kind, name, text in longest_first}


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Name each bug once, and keep its case here even if a worker on another machine found it."""
    shortest = _shortest_cases(terminalreporter.stats.get("failed", ()))
    if not shortest:
        return
    from kvproof.harness.cases.wording import printable
    from kvproof.harness.files.writing import write_atomically
    from kvproof.reference.target import UsageError

    terminalreporter.section(f"kvproof findings, with --kvproof-seed={config.stash[SEED]}")
    for kind, (name, text) in shortest.items():
        path = Path(config.getoption("kvproof_out"), Path(name).name)
        try:
            if not path.is_file():
                write_atomically(path, text)
            terminalreporter.line(printable(f"{kind}: {path}"))
        except UsageError as error:
            terminalreporter.line(printable(f"{kind}: {error}"))
