"""`matches-spec`: compare results and trees with the spec's."""

from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import describe_scope, describe_symbols
from kvproof.reference.vocabulary import Branches, Snapshot, Symbols


def check_result(call: str, found: object, expected: object) -> None:
    if found != expected:
        message = f"{call} gives {found}, but the spec gives {expected}"
        raise Violation("matches-spec", f"result of {call}", message)


def check_snapshot(found: Snapshot, expected: Snapshot, after: str) -> None:
    """The walk follows the spec's tree, so it ends even if the target's has a cycle."""
    for scope in [*expected, *found]:
        if (scope in found) != (scope in expected):
            raise _differs(after, scope in found, "root", f"the root of {describe_scope(scope)}")
    for scope in expected:
        path: list[Symbols] = []
        stack: list[tuple[int, Symbols, Branches, Branches]] = [
            (0, (), found[scope], expected[scope])
        ]
        while stack:
            depth, block, theirs, ours = stack.pop()
            path[depth:] = [block]
            if theirs.keys() != ours.keys():
                odd = min(theirs.keys() ^ ours.keys(), key=repr)
                symbols = describe_symbols(tuple(s for part in (*path, odd) for s in part))
                what = f"the last block of {symbols} in {describe_scope(scope)}"
                raise _differs(after, odd in theirs, "block", what)
            stack += [(depth + 1, block, theirs[block], below) for block, below in ours.items()]


def _differs(after: str, is_extra: bool, noun: str, what: str) -> Violation:
    verb, spec = ("has", "does not") if is_extra else ("lacks", "has it")
    signature = f"{'extra' if is_extra else 'missing'} {noun} after {after}"
    return Violation(
        "matches-spec", signature, f"after {after}, the tree {verb} {what}, and the spec {spec}"
    )
