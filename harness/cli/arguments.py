"""The parser of the command line. It imports no command, so that `--help` is instant."""

from argparse import ArgumentParser
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, get_args

from msgspec import Meta

from kvproof.harness.cases.case import Contract, Driver
from kvproof.harness.cli.flag_values import name_and_value, seconds, shard, whole_number
from kvproof.harness.files.settings import Jobs, Positive, Seed

OUT_DEFAULT = Path("kvproof-cases")
UNSHARDED = (1, 1)

_BlockSize = Annotated[int, Meta(ge=1, le=2**16)]
_Capacity = Annotated[int, Meta(ge=1, le=2**31)]
_TierCapacity = Annotated[int, Meta(ge=0, le=2**31)]
_HashTokens = Annotated[int, Meta(ge=1, le=2**20)]


def build_parser() -> ArgumentParser:
    """Return the parser. A flag that a setting can fill in is None if it is not given."""
    parser = ArgumentParser(
        prog="kvproof",
        description="Find the bookkeeping bugs of a KV cache on a CPU.",
        epilog="Exit codes: 0 pass, 1 finding, 2 bad usage, input or adapter, 3 inconclusive.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"kvproof {version('kvproof')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    _add_check(command("check", "search a target for bugs, and shrink what is found"))
    _add_replay(command("replay", "run saved cases again"))
    _add_trace(command("trace", "replay a request trace through a cache, checking every read"))
    _add_parity(
        command("parity", "run the same cases on two targets, and show the first difference")
    )
    _add_targets(command("targets", "list the registered targets, or the options of one"))
    _add_report(command("report", "write an HTML page that steps through a case"))
    _add_export(command("export", "write a case as a plain pytest function of direct calls"))
    _add_new(command("new", "write a short working adapter to edit"))
    return parser


def _add_check(parser: ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        help="a name from `kvproof targets`, file.py:name or module:name (default builtin)",
    )
    parser.add_argument(
        "--seconds",
        type=seconds,
        metavar="S",
        help="search this long (default 20)",
    )
    parser.add_argument(
        "--ops",
        type=whole_number(Positive),
        metavar="N",
        help="search this many ops, which makes a seeded run repeatable",
    )
    parser.add_argument("--seed", type=whole_number(Seed), metavar="N", help="default: a fresh one")
    parser.add_argument(
        "--driver",
        choices=get_args(Driver),
        help="default: swarm, or guided with --corpus or --changed",
    )
    parser.add_argument(
        "--corpus",
        type=Path,
        metavar="DIR",
        help="build on the cases here, and add those that reach new code",
    )
    parser.add_argument(
        "--changed",
        metavar="REV",
        help="favour the lines changed since this git revision, and list those that never ran",
    )
    parser.add_argument(
        "--depth",
        type=whole_number(Positive),
        metavar="N",
        help="ops in a sequence, for exhaustive (default 3)",
    )
    parser.add_argument("--contract", choices=get_args(Contract), help="check only this one")
    parser.add_argument(
        "--jobs", type=whole_number(Jobs), metavar="N", help="worker processes (default 1)"
    )
    parser.add_argument(
        "--shard",
        type=shard,
        default=UNSHARDED,
        metavar="I/N",
        help="this run's place in a CI matrix",
    )
    parser.add_argument("--fail-fast", action="store_true", help="stop at the first finding")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"where cases go (default {OUT_DEFAULT})"
    )
    parser.add_argument(
        "--option",
        type=name_and_value,
        action="append",
        metavar="NAME=VALUE",
        help="pin one of the options that `kvproof targets TARGET` lists; repeat it for more",
    )
    _add_judging(parser)


def _add_replay(parser: ArgumentParser) -> None:
    parser.add_argument(
        "cases", nargs="+", type=Path, metavar="CASE", help="a case file, or a folder of them"
    )
    parser.add_argument("--target", help="default: the registered target that each case names")
    parser.add_argument(
        "--on-base",
        action="store_true",
        help="this is the code before a change: fail for each saved finding that it lacks",
    )
    _add_judging(parser)


def _add_trace(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="JSON lines, plain or gzipped; - for standard input"
    )
    parser.add_argument("--target", action="append", help="default builtin; repeat it to compare")
    parser.add_argument(
        "--block-size", type=whole_number(_BlockSize), default=16, metavar="B", help="default 16"
    )
    parser.add_argument(
        "--capacity-tokens",
        type=whole_number(_Capacity),
        action="append",
        metavar="N",
        help="default 1048576; repeat it to compare",
    )
    parser.add_argument(
        "--host-tokens",
        type=whole_number(_TierCapacity),
        default=0,
        metavar="N",
        help="size of a host tier",
    )
    parser.add_argument(
        "--disk-tokens",
        type=whole_number(_TierCapacity),
        default=0,
        metavar="N",
        help="size of a disk tier",
    )
    parser.add_argument(
        "--limit", type=whole_number(Positive), metavar="N", help="only the first N requests"
    )
    parser.add_argument(
        "--decode", action="store_true", help="also generate each request's output, a token a step"
    )
    parser.add_argument(
        "--concurrency",
        type=whole_number(Positive),
        default=1,
        metavar="N",
        help="live requests (default 1)",
    )
    parser.add_argument(
        "--hash-tokens",
        type=whole_number(_HashTokens),
        metavar="N",
        help="tokens that one hash id covers (default: the power of two that fits)",
    )
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw hit ratio against capacity, as .png, .svg or .pdf",
    )
    _add_json(parser)
    _add_loading(parser)


def _add_parity(parser: ArgumentParser) -> None:
    parser.add_argument("targets", nargs=2, metavar="TARGET")
    parser.add_argument("cases", nargs="*", type=Path, metavar="CASE", help="default: drawn cases")
    parser.add_argument(
        "--ops",
        type=whole_number(Positive),
        default=10_000,
        metavar="N",
        help="ops to draw (default 10000)",
    )
    parser.add_argument("--seed", type=whole_number(Seed), default=0, metavar="N", help="default 0")
    parser.add_argument(
        "--out",
        type=Path,
        default=OUT_DEFAULT,
        metavar="DIR",
        help="where a drawn case goes",
    )
    _add_loading(parser)


def _add_targets(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="list this target's options")
    _add_json(parser)
    _add_loading(parser)


def _add_report(parser: ArgumentParser) -> None:
    _add_one_case(parser, out_default="the case's name, as .html")


def _add_export(parser: ArgumentParser) -> None:
    _add_one_case(parser, out_default="standard output")


def _add_new(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.py")
    parser.add_argument(
        "--contract",
        choices=("cache", "scheduler"),
        default="cache",
        help="scheduler checks an engine's own scheduling too, and finds more (default cache)",
    )


def _add_one_case(parser: ArgumentParser, out_default: str) -> None:
    parser.add_argument("case", type=Path, metavar="CASE")
    parser.add_argument("--target", help="default: the registered target that the case names")
    parser.add_argument("--out", type=Path, metavar="FILE", help=f"default: {out_default}")
    _add_loading(parser)


def _add_judging(parser: ArgumentParser) -> None:
    _add_loading(parser)
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="known findings, which do not fail the run"
    )
    parser.add_argument(
        "--known-bugs",
        action="store_true",
        default=None,
        help="also accept the engines' bugs that kvproof ships a list of",
    )
    parser.add_argument(
        "--patience",
        type=seconds,
        metavar="S",
        help="how long a call may take (default 5)",
    )
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")
    parser.add_argument(
        "--coverage",
        action="store_true",
        help="say how much of the target's code ran, and write coverage.py's data file",
    )
    parser.add_argument(
        "--coverage-source",
        action="append",
        metavar="NAME_OR_PATH",
        help="measure this module, package, file or folder instead; repeat it for more",
    )
    _add_json(parser)


def _add_loading(parser: ArgumentParser) -> None:
    parser.add_argument("--source", metavar="DIR", help="a TensorRT-LLM source folder, for trtllm")
    parser.add_argument("--device", help="cpu or cuda, for builtin")


def _add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON value")
