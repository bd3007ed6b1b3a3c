"""Draw the next op for a run. It knows the contracts, and nothing about any particular bug."""

from collections.abc import Container, Iterator
from itertools import count
from string import ascii_uppercase

from kvproof.harness.cases import ops
from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.ops import BaseOp, Op
from kvproof.harness.cases.profile import CAPABILITY_OF_OP, Profile
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.execution.cache_run import CacheRun
from kvproof.harness.execution.executor import Run
from kvproof.harness.execution.scheduler_run import SchedulerRun
from kvproof.harness.execution.tree_run import TreeRun
from kvproof.harness.search.draws import Choose, Palette, pick, sometimes

Kind = type[BaseOp]

# Each op's weight, and its chance in four of being part of a case at all.
TREE_OPS: dict[Kind, tuple[int, int]] = {
    ops.Attach: (4, 4),
    ops.Match: (3, 3),
    ops.AddRoot: (1, 3),
    ops.Remove: (2, 3),
    ops.Clear: (1, 2),
}
CACHE_OPS: dict[Kind, tuple[int, int]] = {
    ops.Admit: (10, 4),
    ops.Release: (8, 4),
    ops.Extend: (6, 3),
    ops.Step: (2, 2),
    ops.Speculate: (4, 2),
    ops.Preempt: (2, 2),
    ops.Fork: (2, 2),
    ops.Clear: (2, 2),
    ops.Suspend: (3, 2),
    ops.Resume: (4, 4),
    ops.Fault: (1, 1),
    ops.Deliver: (2, 2),
    ops.Damage: (2, 2),
    ops.Shutdown: (1, 1),
}
SCHEDULER_OPS: dict[Kind, tuple[int, int]] = {
    ops.Submit: (8, 4),
    ops.Schedule: (10, 4),
    ops.Abort: (2, 2),
    ops.Clear: (1, 2),
    ops.Load: (6, 2),
}
OPS = {"tree": TREE_OPS, "cache": CACHE_OPS, "scheduler": SCHEDULER_OPS}
_LIVE_MAX = 4


def request_names() -> Iterator[str]:
    yield from ascii_uppercase
    yield from (f"R{number}" for number in count(len(ascii_uppercase) + 1))


class Moves:
    """One case's own subset of ops and features."""

    def __init__(self, choose: Choose, profile: Profile, contract: Contract, run: Run) -> None:
        self._capabilities = profile.capabilities[contract]
        self._profile = profile
        self._run = run
        self._palette = Palette.draw(choose, profile, run.config)
        self._chunks = sometimes(choose, profile.rules.chunked_prefill)
        self._names = request_names()
        self._drawn = 0
        self.kinds = [
            kind
            for kind, (weight, chance) in OPS[contract].items()
            if self._is_supported(kind) and (chance == 4 or choose(4) >= 4 - chance)
            for _ in range(weight)
        ]
        self._batches = ops.Step in self.kinds

    def draw(self, choose: Choose) -> Op | None:
        """Return an op whose precondition holds, or None if the case cannot go on."""
        for _ in range(50):
            kind = pick(choose, self.kinds)
            if self.is_possible(kind):
                return self.draw_kind(choose, kind)
        return None

    def is_possible(self, kind: Kind) -> bool:
        run = self._run
        if isinstance(run, TreeRun):
            return kind is not ops.Remove or bool(run.history)
        if isinstance(run, SchedulerRun):
            possible: dict[Kind, object] = {
                ops.Submit: len(run.live) <= _LIVE_MAX,
                ops.Load: run.loads,
            }
            return bool(possible.get(kind, run.live or kind is ops.Clear))
        if run.is_shut_down:
            return False
        if kind is ops.Admit:
            return len(run.live) < _LIVE_MAX
        if kind is ops.Step:
            return bool(run.stepper.batch)
        if kind is ops.Clear:
            return not run.stepper.batch and (self._profile.rules.clears_while_busy or not run.live)
        if kind is ops.Shutdown:
            return self._drawn > 10
        return "request" not in kind.__struct_fields__ or bool(self._candidates(run, kind))

    def draw_kind(self, choose: Choose, kind: Kind) -> Op:
        self._drawn += 1
        if isinstance(self._run, TreeRun):
            return self._tree_op(choose, kind, self._run)
        if isinstance(self._run, SchedulerRun):
            return self._scheduler_op(choose, kind, self._run)
        return self._cache_op(choose, kind, self._run)

    def _is_supported(self, kind: Kind) -> bool:
        config, profile = self._run.config, self._profile
        needs = {
            ops.Suspend: config.host_blocks + config.disk_blocks,
            ops.Damage: config.disk_blocks,
            ops.Fault: profile.rules.fault_points,
        }
        capability = CAPABILITY_OF_OP.get(kind)
        return (not capability or capability in self._capabilities) and bool(needs.get(kind, True))

    def _candidates(self, run: CacheRun, kind: Kind) -> list[str]:
        live = run.live.values()
        if kind is ops.Resume:
            return [r.name for r in live if r.suspended]
        if kind is ops.Release:
            return [
                r.name for r in live if self._profile.rules.abandons or r not in run.stepper.batch
            ]
        if kind is ops.Fork and len(live) > _LIVE_MAX:
            return []
        decoding = kind in (ops.Speculate, ops.Fork)
        return [
            r.name for r in live if run.is_ready(r) and (not decoding or r.end == len(r.tokens))
        ]

    def _tree_op(self, choose: Choose, kind: Kind, run: TreeRun) -> Op:
        palette = self._palette
        if kind is ops.AddRoot:
            return ops.AddRoot(palette.scope(choose, ScopeData()))
        if kind is ops.Remove:
            prompt = pick(choose, run.history)
            length = min(len(prompt.tokens), (1 + choose(4)) * palette.block_size)
            return ops.Remove(prompt.spliced(length, len(prompt.tokens)))
        if kind is ops.Clear:
            return ops.Clear()
        prompt = palette.prompt(choose, run.history)
        if kind is ops.Match:
            return ops.Match(prompt, partial=True) if choose(2) else ops.Match(self._whole(prompt))
        return ops.Attach(
            prompt if sometimes(choose, self._profile.rules.short_blocks) else self._whole(prompt)
        )

    def _whole(self, prompt: PromptData) -> PromptData:
        return prompt.followed_by(
            prompt.tokens[-1:] * (-len(prompt.tokens) % self._palette.block_size)
        )

    def _cache_op(self, choose: Choose, kind: Kind, run: CacheRun) -> Op:
        palette, size = self._palette, self._palette.block_size
        if kind is ops.Admit:
            prompt = palette.prompt(choose, run.history)
            return ops.Admit(
                self._new_name(run.live), prompt, self._budget(choose), self._batched(choose)
            )
        if kind is ops.Clear:
            return ops.Clear(new_weights=bool(choose(2)))
        if kind is ops.Fault:
            point = pick(choose, self._profile.rules.fault_points)
            return ops.Fault(point, choose(4), lasting=sometimes(choose, True, 4))
        if kind is ops.Deliver:
            return ops.Deliver(choose(4))
        if kind is ops.Damage:
            return ops.Damage("truncate" if choose(2) else "corrupt")
        if kind in (ops.Step, ops.Shutdown):
            return ops.Step() if kind is ops.Step else ops.Shutdown()
        request = pick(choose, self._candidates(run, kind))
        if kind is ops.Extend:
            tokens = palette.tokens(choose, 1 + size * choose(2))
            return ops.Extend(request, tokens, self._budget(choose), self._batched(choose))
        if kind is ops.Speculate:
            drafts = palette.tokens(choose, 3)
            token = pick(choose, palette.alphabet)
            # What was drafted and rejected makes a good prompt later, with one token to compute.
            run.history.append(run.live[request].sequence().followed_by((token, *drafts, token)))
            return ops.Speculate(
                request, token, drafts, choose(len(drafts) + 1), self._batched(choose)
            )
        if kind is ops.Fork:
            return ops.Fork(request, self._new_name(run.live))
        assert issubclass(kind, ops.Release | ops.Preempt | ops.Suspend | ops.Resume)
        return kind(request)

    def _scheduler_op(self, choose: Choose, kind: Kind, run: SchedulerRun) -> Op:
        if kind is ops.Submit:
            prompt = self._palette.prompt(choose, run.history)
            if sometimes(choose, True, 3):  # Long enough to be cut into several chunks.
                prompt = prompt.followed_by(self._palette.tokens(choose, 12))
            output = self._palette.tokens(choose, 2 * self._palette.block_size + 2)
            external = (
                choose(len(prompt.tokens) + 1) if sometimes(choose, ops.Load in self.kinds) else 0
            )
            return ops.Submit(
                self._new_name(run.submitted), prompt, output, bool(choose(2)), external
            )
        if kind is ops.Schedule:
            return ops.Schedule(
                pick(choose, (1, 1, 2, 4)), choose(3), sometimes(choose, ops.Abort in self.kinds)
            )
        if kind is ops.Clear:
            return ops.Clear(bool(choose(2)), preempt=bool(choose(2)))
        if kind is ops.Load:
            return ops.Load(pick(choose, list(run.loads)), fails=sometimes(choose, True, 3))
        return ops.Abort(pick(choose, list(run.live)))

    def _new_name(self, taken: Container[str]) -> str:
        return next(name for name in self._names if name not in taken)

    def _budget(self, choose: Choose) -> int | None:
        return 1 + choose(2 * self._palette.block_size) if sometimes(choose, self._chunks) else None

    def _batched(self, choose: Choose) -> bool:
        return sometimes(choose, self._batches)
