"""The parser of the command line."""

import argparse
import math
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from kvproof.harness.cases.case import Contract, Driver


def _whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]+(_[0-9]+)*", text) or not least <= int(text) <= most:
            extent = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {extent}")
        return int(text)

    return parse


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


def _add_loading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", metavar="DIR", help="a TensorRT-LLM source folder, for trtllm")
    parser.add_argument("--device", help="cpu or cuda, for builtin")


def _add_judging(parser: argparse.ArgumentParser) -> None:
    _add_loading(parser)
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="known findings, which do not fail the run"
    )
    parser.add_argument(
        "--patience",
        type=_seconds,
        metavar="S",
        help="how long a blocked call may take (default 5)",
    )
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kvproof",
        description="Find the bookkeeping bugs of a KV cache on a CPU.",
        epilog="Exit codes: 0 pass, 1 finding, 2 bad usage, input or adapter, 3 inconclusive.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"kvproof {version('kvproof')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    check = command("check", "search a target for bugs, and shrink what is found")
    check.add_argument(
        "target",
        nargs="?",
        help="a name from `kvproof targets`, file.py:name or module:name (default builtin)",
    )
    check.add_argument(
        "--seconds",
        type=_seconds,
        metavar="S",
        help="search this long (default 20, or less after a finding)",
    )
    check.add_argument(
        "--ops",
        type=_whole(1),
        metavar="N",
        help="search this many ops, which makes a seeded run repeatable",
    )
    check.add_argument("--seed", type=_whole(0), metavar="N", help="default: a fresh one")
    check.add_argument("--driver", choices=get_args(Driver), help="default: swarm")
    check.add_argument(
        "--depth", type=_whole(1), metavar="N", help="ops in a sequence, for exhaustive (default 3)"
    )
    check.add_argument("--contract", choices=get_args(Contract), help="check only this one")
    check.add_argument(
        "--jobs", type=_whole(1, 1024), metavar="N", help="worker processes (default 1)"
    )
    check.add_argument(
        "--shard",
        type=_shard,
        default=(1, 1),
        metavar="I/N",
        help="this run's place in a CI matrix",
    )
    check.add_argument("--fail-fast", action="store_true", help="stop at the first finding")
    check.add_argument(
        "--out", type=Path, metavar="DIR", help="where cases go (default kvproof-cases)"
    )
    _add_judging(check)

    replay = command("replay", "run saved cases again")
    replay.add_argument(
        "cases", nargs="+", type=Path, metavar="CASE", help="a case file, or a folder of them"
    )
    replay.add_argument("--target", help="default: the registered target that each case names")
    _add_judging(replay)

    trace = command("trace", "replay a request trace through a cache, checking every read")
    trace.add_argument(
        "file", metavar="FILE", help="JSON lines, plain or gzipped; - for standard input"
    )
    trace.add_argument("--target", action="append", help="default builtin; repeat it to compare")
    trace.add_argument(
        "--block-size", type=_whole(1, 2**16), default=16, metavar="B", help="default 16"
    )
    trace.add_argument(
        "--capacity-tokens",
        type=_whole(1, 2**31),
        action="append",
        metavar="N",
        help="default 1048576; repeat it to compare",
    )
    trace.add_argument(
        "--host-tokens", type=_whole(0, 2**31), default=0, metavar="N", help="size of a host tier"
    )
    trace.add_argument(
        "--disk-tokens", type=_whole(0, 2**31), default=0, metavar="N", help="size of a disk tier"
    )
    trace.add_argument("--limit", type=_whole(1), metavar="N", help="only the first N requests")
    trace.add_argument(
        "--decode", action="store_true", help="also generate each request's output, a token a step"
    )
    trace.add_argument(
        "--concurrency", type=_whole(1), default=1, metavar="N", help="live requests (default 1)"
    )
    trace.add_argument(
        "--hash-tokens",
        type=_whole(1, 2**20),
        metavar="N",
        help="tokens that one hash id covers (default: the power of two that fits)",
    )
    trace.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw hit ratio against capacity, as .png, .svg or .pdf",
    )
    trace.add_argument("--json", action="store_true", help="print one JSON value")
    _add_loading(trace)

    parity = command("parity", "run the same cases on two targets, and show the first difference")
    parity.add_argument("targets", nargs=2, metavar="TARGET")
    parity.add_argument("cases", nargs="*", type=Path, metavar="CASE", help="default: drawn cases")
    parity.add_argument(
        "--ops", type=_whole(1), default=10_000, metavar="N", help="ops to draw (default 10000)"
    )
    parity.add_argument("--seed", type=_whole(0), default=0, metavar="N", help="default 0")
    parity.add_argument(
        "--out",
        type=Path,
        default=Path("kvproof-cases"),
        metavar="DIR",
        help="where a drawn case goes",
    )
    _add_loading(parity)

    command("targets", "list the registered targets").add_argument(
        "--json", action="store_true", help="print one JSON value"
    )

    for name, summary, default in (
        ("report", "write an HTML page that steps through a case", "the case's name, as .html"),
        ("export", "write a case as a plain pytest function of direct calls", "standard output"),
    ):
        shown = command(name, summary)
        shown.add_argument("case", type=Path, metavar="CASE")
        shown.add_argument("--target", help="default: the registered target that the case names")
        shown.add_argument("--out", type=Path, metavar="FILE", help=f"default: {default}")
        _add_loading(shown)

    command("new", "write a short working adapter to edit").add_argument(
        "file", type=Path, metavar="FILE.py"
    )
    return parser
