"""Every sequence of a small set of ops, breadth first, with equivalent states merged.

Two states are equivalent if all that the harness can see of them is equal. A cache that the
spec does not predict exactly shows too little for that, so none of its states are merged.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED, Case, Outcome
from kvproof.harness.cases.configs import first_config, first_sizes
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.cases.results import Bounds
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.execution.executor import Execution, Executor, Run
from kvproof.harness.execution.tree_run import TreeRun
from kvproof.reference.vocabulary import Branches, Config

DEPTH_DEFAULT = 3


def _paths(blocks: int, size: int) -> list[tuple[int, ...]]:
    return [
        tuple(token for token in path for _ in range(size))
        for length in range(1, blocks + 1)
        for path in product((1, 2), repeat=length)
    ]


def _tree_space(profile: Profile) -> tuple[Config, list[Op], str]:
    size = min(profile.rules.block_sizes)
    fields = [name for name in profile.rules.scope_fields if name != "lora_weights"]
    scopes = [ScopeData(), *(ScopeData(**{name: "x"}) for name in fields[:1])]
    prompts = [PromptData(path, scope) for scope in scopes for path in _paths(4, size)]
    alphabet: list[Op] = [
        ops.Match(prompt, True) for prompt in prompts if len(prompt.tokens) == 4 * size
    ]
    alphabet += [
        ops.Clear(),
        *map(ops.AddRoot, scopes),
        *map(ops.Remove, prompts),
        *map(ops.Attach, prompts),
    ]
    return (
        Config(size, 1),
        alphabet,
        f"{len(scopes)} scopes, paths of up to 4 blocks of size {size} over 2 tokens",
    )


def _cache_space(profile: Profile) -> tuple[Config, list[Op], str]:
    rules = profile.rules
    size = 2 if 2 in first_sizes(rules) else min(first_sizes(rules))
    config = replace(first_config(rules, size, 4, window=2), partial_reuse=rules.partial_reuse)
    paths = [(1,), *(path + tail for path in _paths(2, size) for tail in ((), (1,)))]
    alphabet: list[Op] = [ops.Step(), ops.Clear()]
    for name, other in ("AB", "BA"):
        alphabet += [ops.Release(name), ops.Extend(name, (1,)), ops.Extend(name, (2,))]
        alphabet += [
            ops.Admit(name, PromptData(p), None, batched)
            for p in paths
            for batched in (False, True)
        ]
        alphabet += [ops.Fork(name, other)] if "fork" in profile.capabilities["cache"] else []
    alphabet += [
        ops.Fault(point) for point in rules.fault_points if point not in ("disk", "listener")
    ]
    words = (
        f"{config.num_blocks} blocks of size {size}, 2 requests, {len(paths)} prompts over 2 tokens"
    )
    return config, alphabet, words


def _listed(branches: Branches) -> list[object]:
    return [(block, _listed(branches[block])) for block in sorted(branches)]  # At most 4 deep.


def _cache_state(run: CacheRun) -> object:
    spec = run.calls.spec
    if spec is None:
        return None
    live = sorted(run.live.items())
    for _, request in live:
        run.stepper.locate(request)
    return (
        [(name, r.tokens, r.start, r.end, r.slots) for name, r in live],
        [request.name for request in run.stepper.batch],
        [_listed(branches) for branches in spec.snapshot().values()],
        [block.path() for block in spec.eviction_order()],
        sorted(run.calls.failpoints.armed),
    )


def _state_of(run: Run, path: tuple[Op, ...]) -> bytes:
    if isinstance(run, TreeRun):
        state: object = sorted(
            (repr(scope), _listed(below)) for scope, below in run.contents.items()
        )
    else:
        assert isinstance(run, CacheRun)
        state = _cache_state(run) or path
    return hashlib.blake2b(repr(state).encode(), digest_size=16).digest()


class Exhaustive:
    def __init__(self, executor: Executor, profile: Profile, depth: int) -> None:
        self._executor = executor
        spaces = {"tree": _tree_space, "cache": _cache_space}
        self._spaces = {c: spaces[c](profile) for c in profile.contracts if c in spaces}
        self.bounds = [
            Bounds(contract, f"{words}, {len(alphabet)} distinct ops", depth)
            for contract, (_, alphabet, words) in self._spaces.items()
        ]

    def outcomes(self) -> Iterator[Outcome]:
        for bounds in self.bounds:
            config, alphabet, _ = self._spaces[bounds.contract]
            start = Case(bounds.contract, config, ())
            seen: set[bytes] = set()
            frontier: list[tuple[Op, ...]] = [()]
            for _ in range(bounds.depth):
                paths, frontier = frontier, []
                for path in paths:
                    for outcome in self._expand(start, path, alphabet, seen, frontier):
                        bounds.states = len(seen)
                        yield outcome
            bounds.complete = True

    def _expand(
        self,
        start: Case,
        path: tuple[Op, ...],
        alphabet: list[Op],
        seen: set[bytes],
        frontier: list[tuple[Op, ...]],
    ) -> Iterator[Outcome]:
        """Try each op after `path`. One that leaves the state as it was needs no new instance."""
        remaining = iter(alphabet)
        op = next(remaining, None)
        while op is not None:
            with self._executor.guard:
                execution = self._executor.start(start.contract, start.config)
                for earlier in path:
                    execution.apply(earlier)
                before = after = self._observe(execution, path)
                seen.update([before] if before else [])
                while op is not None and after == before:
                    last, op = op, next(remaining, None)
                    if execution.apply(last) != SKIPPED:
                        after = self._observe(execution, (*path, last))
                is_new = after is not None and after not in seen
                outcome = execution.finish() if is_new or not path else execution.outcome()
            if after and is_new:
                seen.add(after)
                frontier += [] if outcome.breach else [(*path, last)]
            yield outcome

    def _observe(self, execution: Execution, path: tuple[Op, ...]) -> bytes | None:
        return None if execution.breach or not execution.run else _state_of(execution.run, path)
