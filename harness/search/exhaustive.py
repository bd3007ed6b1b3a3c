"""Each op of a small set in each distinct state, breadth first.

Two states are one if the harness and the target each keep the same: `Run.state` is equal, and so
is the image of the instance. Where either cannot be seen, no states are merged.
"""

import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED, Contract, Outcome
from kvproof.harness.cases.configs import first_config, first_sizes
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import DEFAULT_SCOPE, PromptData, ScopeData
from kvproof.harness.cases.results import Bounds
from kvproof.harness.execution.executor import Execution, Executor
from kvproof.harness.search.image import image_of
from kvproof.reference.vocabulary import Config

DEPTH_DEFAULT = 3

_TREE_BLOCKS_MAX = 4

Path = tuple[Op, ...]


@dataclass(frozen=True)
class _Space:
    contract: Contract
    config: Config
    alphabet: list[Op]
    description: str


class Exhaustive:
    """Covers each contract that has a space, and keeps its `bounds` up to date as it goes."""

    def __init__(self, executor: Executor, profile: Profile, depth: int) -> None:
        builders = {"tree": _tree_space, "cache": _cache_space}
        spaces = [builders[name](profile) for name in profile.contracts if name in builders]
        self._walks = [_Walk(executor, space, depth) for space in spaces]
        self.bounds = [walk.bounds for walk in self._walks]

    def outcomes(self) -> Iterator[Outcome]:
        """Yield an outcome for each instance that is built."""
        for walk in self._walks:
            yield from walk.outcomes()


class _Walk:
    def __init__(self, executor: Executor, space: _Space, depth: int) -> None:
        description = f"{space.description}, {len(space.alphabet)} distinct ops"
        self.bounds = Bounds(space.contract, description, depth)
        self._executor = executor
        self._space = space
        self._seen: set[bytes] = set()
        self._frontier: list[Path] = [()]

    def outcomes(self) -> Iterator[Outcome]:
        for _ in range(self.bounds.depth):
            paths, self._frontier = self._frontier, []
            for path in paths:
                untried = deque(self._space.alphabet)
                while untried:
                    with self._executor.guard:
                        outcome = self._try_until_a_change(path, untried)
                    self.bounds.states = len(self._seen)
                    yield outcome
        self.bounds.complete = True

    def _try_until_a_change(self, path: Path, untried: deque[Op]) -> Outcome:
        """Try ops after `path`. One that leaves the state as it was needs no new instance."""
        execution = self._executor.start(self._space.contract, self._space.config)
        for op in path:
            execution.apply(op)
        before = after = _digest(execution, path)
        if before:
            self._seen.add(before)
        while untried and after == before:
            longer_path = (*path, untried.popleft())
            if execution.apply(longer_path[-1]) != SKIPPED:
                after = _digest(execution, longer_path)

        if after is None or after in self._seen:
            # The checks that end a case have run on this state already, unless it is the first.
            return execution.outcome() if path else execution.finish()
        self._seen.add(after)
        outcome = execution.finish()
        if not outcome.breach:
            self._frontier.append(longer_path)
        return outcome


def _digest(execution: Execution, path: Path) -> bytes | None:
    """Return what equivalent states share, or None after a breach."""
    if execution.breach or not execution.run:
        return None
    state = execution.run.state()
    image = None if state is None else execution.run.door.look(image_of)
    contents = repr(path).encode() if image is None else repr(state).encode() + image
    return hashlib.blake2b(contents, digest_size=16).digest()


def _paths(blocks_max: int, block_size: int) -> Iterator[tuple[int, ...]]:
    """Yield every sequence of blocks, each of which is all ones or all twos."""
    for length in range(1, blocks_max + 1):
        for blocks in product((1, 2), repeat=length):
            yield tuple(token for token in blocks for _ in range(block_size))


def _tree_space(profile: Profile) -> _Space:
    size = min(profile.rules.block_sizes)
    scopes = [DEFAULT_SCOPE]
    # Weights need an adapter's name beside them, so they cannot make a scope alone.
    if fields := [name for name in profile.rules.scope_fields if name != "lora_weights"]:
        scopes.append(ScopeData(**{fields[0]: "x"}))
    prompts = [PromptData(p, scope) for scope in scopes for p in _paths(_TREE_BLOCKS_MAX, size)]
    longest = [prompt for prompt in prompts if len(prompt.tokens) == _TREE_BLOCKS_MAX * size]
    alphabet: list[Op] = [
        *(ops.Match(prompt, partial=True) for prompt in longest),
        ops.Clear(),
        *map(ops.AddRoot, scopes),
        *map(ops.Remove, prompts),
        *map(ops.Attach, prompts),
    ]
    description = (
        f"{len(scopes)} scopes, paths of up to {_TREE_BLOCKS_MAX} blocks of size {size}"
        " over 2 tokens"
    )
    return _Space("tree", Config(size, num_blocks=1), alphabet, description)


def _cache_space(profile: Profile) -> _Space:
    rules = profile.rules
    size = 2 if 2 in first_sizes(rules) else min(first_sizes(rules))
    config = first_config(rules, size, usable_blocks=4, window=2)
    config = replace(config, partial_reuse=rules.partial_reuse)
    prompts = [PromptData((1,))]
    for path in _paths(2, size):
        prompts += [PromptData(path), PromptData((*path, 1))]

    alphabet: list[Op] = [ops.Step(), ops.Clear()]
    for name, other in (("A", "B"), ("B", "A")):
        alphabet += [ops.Release(name), ops.Extend(name, (1,)), ops.Extend(name, (2,))]
        for prompt in prompts:
            alphabet += [ops.Admit(name, prompt), ops.Admit(name, prompt, batched=True)]
        if "fork" in profile.capabilities["cache"]:
            alphabet.append(ops.Fork(name, other))
    alphabet += map(ops.Fault, rules.fault_points)
    description = (
        f"{config.num_blocks} blocks of size {size}, 2 requests,"
        f" {len(prompts)} prompts over 2 tokens"
    )
    return _Space("cache", config, alphabet, description)
