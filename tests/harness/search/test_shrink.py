"""The shrinker, on made-up failures."""

from kvproof import Config, Group, Rules, Target
from kvproof.harness.cases.case import SKIPPED, Case, Outcome
from kvproof.harness.cases.ops import Admit, Clear, Extend, Release, Repeat, Schedule, Step, Submit
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.adapter_check import self_check
from kvproof.harness.execution.executor import Executor
from kvproof.harness.execution.registry import load_target
from kvproof.harness.search import shrink
from kvproof.harness.search.triage import Remark, Triage
from kvproof.reference.cache import SpecCache

ONE = PromptData((1,))


class CannotExtend(SpecCache):
    def extend(self, request, tokens):
        raise IndexError


def smallest(case, fails, note_of=lambda op: ""):
    def attempt(case):
        return Outcome(case, notes=list(map(note_of, case.ops))) if fails(case) else None

    return shrink.smallest(attempt(case), attempt).case


def test_runs_of_steps_become_one():
    def takes_five_steps(case):
        return sum(op.steps for op in case.ops if isinstance(op, Schedule)) >= 5

    case = Case("scheduler", Config(1, 4), (Submit("A", ONE), *[Schedule(2)] * 3))
    assert smallest(case, takes_five_steps).ops == (Schedule(5),)


def test_a_prompt_that_fills_its_pools_shrinks_with_them():
    def fills_both_tiers(case):
        pools = {case.config.num_blocks, case.config.host_blocks}
        return any(pools == {op.size()} for op in case.ops)

    config = Config(1, 300, host_blocks=300)
    for op in (Admit("A", PromptData((1,) * 300)), Repeat("long", 300, (1,))):
        shrunk = smallest(Case("cache", config, (op,)), fills_both_tiers)
        assert shrunk.config == Config(1, 1, host_blocks=1)


def test_an_ending_that_was_spelled_out_goes_on_to_a_shorter_symptom():
    target = load_target("planted:hit-collapses")[0]
    executor = Executor(target)
    triage = Triage(target, self_check(executor), patience=60, may_fork=False)
    config = Config(1, 2, (Group(), Group("window", window=2)))
    suspect = executor.run(Case("cache", config, (Clear(),)))
    *_, last = triage.of(suspect)
    assert (len(suspect.breach.ending), len(last.case.ops), last.breach.ending) == (5, 3, ())


def test_skipped_ops_go_even_when_the_effort_has_run_out(monkeypatch):
    monkeypatch.setattr(shrink, "_EFFORT_MAX", 0)
    case = Case("cache", Config(1, 4), (Release("B"), Admit("A", ONE), Release("C"), Step()))
    shrunk = smallest(case, lambda case: True, lambda op: SKIPPED * isinstance(op, Release))
    assert shrunk.ops == (Admit("A", ONE), Step())


def test_refused_ops_do_not_use_up_the_effort():
    huge = [Admit(f"R{number}", PromptData((2,) * 400_000)) for number in range(8)]
    case = Case("cache", Config(1, 4), (*huge, Admit("A", ONE)))
    tries = []

    def needs_every_op(case):
        tries.append(case)
        return len(case.ops) == 9

    def attempt(case):
        notes = ["refused" if op in huge else "" for op in case.ops]
        return Outcome(case, notes=notes) if needs_every_op(case) else None

    list(shrink.shrink(attempt(case), attempt, only_deletes=True))
    assert sum(len(each.ops) == 8 for each in tries) == 9


def test_a_case_in_a_large_pool_loses_its_ops_before_any_try_runs_an_ending():
    cleared = []

    class NotesClears(CannotExtend):
        def clear(self):
            cleared.append(self)
            return super().clear()

    executor = Executor(Target(cache=NotesClears, rules=Rules(block_sizes=(1,))))
    triage = Triage(executor.target, self_check(executor), patience=60, may_fork=False)
    ops = (Admit("A", ONE), Admit("B", ONE), Extend("A", (1,)))
    suspect = executor.run(Case("cache", Config(1, 2000), ops))
    cleared.clear()
    shorter = next(each for each in triage.of(suspect) if len(each.case.ops) < 3)
    assert (shorter.case.ops, cleared) == ((ops[0], ops[2]), [])


def test_idle_ops_go_even_when_the_time_has_run_out(monkeypatch):
    executor = Executor(Target(cache=CannotExtend, rules=Rules(block_sizes=(1,))))
    triage = Triage(executor.target, self_check(executor), patience=60, may_fork=False)
    ops = (Admit("A", ONE), Admit("B", ONE), Extend("A", (1,)))
    monkeypatch.setattr("kvproof.harness.search.triage._SHRINKING_SECONDS_MAX", 0)
    *_, last, remark = triage.of(executor.run(Case("cache", Config(1, 8), ops)))
    assert (last.case.ops, remark) == ((ops[0], ops[2]), Remark.OUT_OF_TIME)
