"""Estimate what a case costs to run, in small ops. Unlike a clock, it gives one seed one run."""

from collections.abc import Sequence
from itertools import chain, repeat
from math import sqrt

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import SKIPPED, Case, Contract
from kvproof.harness.cases.ops import Op
from kvproof.harness.execution.run import REFUSED
from kvproof.reference.lifecycle import blocks_needed
from kvproof.reference.vocabulary import Config

# How many of each thing cost as much as one small op.
_BLOCKS_COUNTED = 300  # After each op.
_TOKENS_COMPUTED = 40
_TOKENS_COMPARED = 60  # In a tree, after each op.
_TOKENS_READ = 500  # In each step.
_REQUESTS_LOCATED = 12  # In each step.
_STEPS = 2

_TO_START_AND_END = 4
_USUAL_BATCH = 2
_TOKENS_IN_A_SCHEDULERS_CHUNK = 8


class Meter:
    """Adds up a case's effort, op by op."""

    def __init__(self, contract: Contract, config: Config) -> None:
        self._contract = contract
        self._block_size = config.block_size
        self._groups = len(config.groups)
        self._blocks = sum(config.capacities) + config.host_blocks + config.disk_blocks
        self._lengths: dict[str, int] = {}  # Of a cache's live requests.
        self._tree_tokens = 0.0
        self.spent: float = _TO_START_AND_END
        if contract != "tree":  # A case ends by filling the pool.
            self.spent += self._computing(config.num_blocks * config.block_size)

    def add(self, op: Op, note: str = "") -> None:
        """Count an op. With no note, it is taken to have been granted."""
        self.spent += 1 + self._blocks / _BLOCKS_COUNTED
        if note in (SKIPPED, REFUSED):
            return
        if self._contract == "tree":
            self._add_to_tree(op)
        elif isinstance(op, ops.Repeat):
            self.spent += self._repeating(op)
        elif self._contract == "cache":
            self._add_to_cache(op)
        elif isinstance(op, ops.Schedule):
            self.spent += op.steps / _STEPS / _USUAL_BATCH
        elif isinstance(op, ops.Submit):  # It pays now for all the steps that it will be in.
            length = op.size() + len(op.output)
            steps = len(op.output) + op.size() / _TOKENS_IN_A_SCHEDULERS_CHUNK / 2
            share_of_a_step = self._step(1, 3 * length) / _USUAL_BATCH
            self.spent += len(op.names()) * (self._computing(length) + steps * share_of_a_step)

    def _add_to_tree(self, op: Op) -> None:
        if isinstance(op, ops.Clear):
            self._tree_tokens = 0
        elif isinstance(op, ops.Attach | ops.Repeat):
            self._tree_tokens += self._in_a_tree(op)
        elif isinstance(op, ops.Remove):
            self._tree_tokens = max(self._tree_tokens - self._in_a_tree(op), 0)
        self.spent += self._tree_tokens / _TOKENS_COMPARED + self._computing(op.size())

    def _in_a_tree(self, op: Op) -> float:
        """A tree is compared block by block, so the tokens of a large block count for less."""
        return op.size() / sqrt(self._block_size)

    def _add_to_cache(self, op: Op) -> None:
        lengths, steps = self._lengths, 0
        if isinstance(op, ops.Admit | ops.Extend | ops.Speculate):
            lengths[op.request] = lengths.get(op.request, 0) + op.size()
            steps = (op.size() if isinstance(op, ops.Extend) else 1) - op.batched
        elif isinstance(op, ops.Step | ops.Launch | ops.Preempt):
            steps = 1
        elif isinstance(op, ops.Fork):
            lengths[op.child] = lengths.get(op.request, 0)
        elif isinstance(op, ops.Release):
            lengths.pop(op.request, None)
        self.spent += self._computing(op.size())
        if steps:
            self.spent += steps * self._step(len(lengths), sum(lengths.values()))

    def _repeating(self, op: ops.Repeat) -> float:
        requests = 2 + (op.times if op.shape == "wide" else 1)
        length = self._block_size + (len(op.tokens) if op.shape == "wide" else op.size())
        chunks = blocks_needed(length, self._block_size) if op.shape == "deep" else 0
        each_request = 1 + self._computing(length)
        return requests * each_request + chunks * self._step(1, length // 2)

    def _computing(self, tokens: int) -> float:
        return self._groups * tokens / _TOKENS_COMPUTED

    def _step(self, requests: int, tokens: int) -> float:
        return 1 / _STEPS + self._groups * (requests / _REQUESTS_LOCATED + tokens / _TOKENS_READ)


def effort_of(case: Case, notes: Sequence[str] = ()) -> float:
    """Return about how many small ops cost as much as this case. A run's notes say it better."""
    meter = Meter(case.contract, case.config)
    for op, note in zip(case.ops, chain(notes, repeat("")), strict=False):
        meter.add(op, note)
    return meter.spent
