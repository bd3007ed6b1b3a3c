"""Ways in which a correct cache may differ from the spec, none of which is a finding."""

from dataclasses import replace

import pytest

from kvproof import Config, Copy, Plan, Rules, Target, Work
from kvproof.harness.cases.case import Case
from kvproof.harness.cases.ops import Admit, Fault, Release, Schedule, Speculate, Submit
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.execution.executor import Executor
from kvproof.harness.files.case_file import read_case
from kvproof.reference.cache import SpecCache
from kvproof.targets.plain.scheduler import PlainScheduler
from kvproof.testing import load_target


def breach_of(target, contract, blocks, ops):
    execution = Executor(target).start(contract, Config(1, blocks))
    for op in ops:
        execution.apply(op)
    return execution.breach


def test_the_blocks_of_rejected_drafts_may_stay_held():
    class KeepsDraftBlocks(SpecCache):
        has_drafted = False

        def truncate(self, request, length):
            self.has_drafted = True
            super().truncate(request, length)

        def admit(self, request, prompt, budget):
            return None if self.has_drafted else super().admit(request, prompt, budget)

    target = Target(cache=KeepsDraftBlocks)
    ops = (Admit("A", PromptData((1,))), Speculate("A", 1, (2, 2)), Admit("B", PromptData((2,))))
    assert breach_of(target, "cache", 4, ops) is None
    assert breach_of(target, "cache", 5, ops).property == "admits"


def test_a_block_from_the_host_may_stay_private_until_its_commit():
    def admit(name, *tokens, batched=False):
        return Admit(name, PromptData(tokens), batched=batched)

    on_host = (admit("A", 1), Release("A"), admit("B", 2, 1, 1, 1, 1), Release("B"))
    loaded_and_pushed_out = (admit("C", 1, 1, batched=True), admit("D", 3, batched=True))
    ops = (*on_host, *loaded_and_pushed_out, admit("E", 1, 1))
    outcome = Executor(load_target("plain")).run(Case("cache", Config(1, 5, host_blocks=1), ops))
    assert (outcome.breach, outcome.notes[-3:]) == (None, ["reuses 1", "reuses 0", "reuses 0"])


def test_no_token_above_the_declared_maximum_is_drawn(search):
    class SmallVocabulary(SpecCache):
        def admit(self, request, prompt, budget):
            assert max(prompt.tokens) <= 255
            return super().admit(request, prompt, budget)

    target = Target(cache=SmallVocabulary, rules=Rules(token_max=255))
    assert search(target, ops=8000).findings == []
    assert search(replace(target, rules=Rules()), fail_fast=True).findings


def test_a_scheduler_may_move_the_slots_of_a_request_that_is_not_in_the_step():
    class Compacting:
        def __init__(self, config):
            self.plans = [
                Plan([Work("A", 0, 1, [[0]], tokens=[1])]),
                Plan([Work("B", 0, 1, [[0]], tokens=[2])], copies=[Copy(0, 1, 1)]),
                Plan([Work("A", 1, 1, [[1, 2]])]),
            ]

        def submit(self, request, prompt, max_tokens):
            return True

        def schedule(self):
            return self.plans.pop(0)

        def complete(self, sampled):
            return []

    def breach_with(rules):
        ops = (Submit("A", PromptData((1,)), (1, 1, 1)), Submit("B", PromptData((2,))), Schedule(3))
        return breach_of(Target(scheduler=Compacting, rules=rules), "scheduler", 4, ops)

    assert breach_with(Rules()) is None
    assert breach_with(Rules(keeps_slots=True)).property == "sole-writer"


def test_a_hit_may_stop_further_short_of_the_end(search):
    assert search(Target(cache=SpecCache, rules=Rules(hit_margin=2)), ops=1000).findings == []


def test_every_config_has_every_option_and_a_block_past_the_headroom(search):
    class Picky(SpecCache):
        def __init__(self, config):
            assert config.options["policy"] in ("lru", "lfu")
            super().__init__(replace(config, num_blocks=config.num_blocks - 1))

        def extend(self, request, tokens):
            raise IndexError("the real bug")

    rules = Rules(options={"policy": ("lru", "lfu")}, headroom_blocks=1)
    (finding,) = search(Target(cache=Picky, rules=rules), fail_fast=True).findings
    assert "the real bug" in finding.breach.message


def test_a_fault_may_be_absorbed_while_a_lazy_answer_is_read():
    class DropsAllIfACopyFails(SpecCache):
        def set_failpoint(self, failpoint):
            self.failpoint = failpoint

        def take_copies(self):
            try:
                self.failpoint("copy")
            except OSError:
                for block in self.eviction_order():
                    self._evict(block)
            yield from ()

    target = Target(cache=DropsAllIfACopyFails, rules=Rules(fault_points=("copy",)))
    cached, other = PromptData((1, 1)), PromptData((2,))
    ops = (Admit("A", cached), Release("A"), Fault("copy"), Admit("B", other), Admit("C", cached))
    assert breach_of(target, "cache", 16, ops) is None


@pytest.mark.parametrize("tokens_again", [[1, 2], None])
def test_a_plan_may_give_one_request_two_chunks(tokens_again):
    class Splitting:
        def __init__(self, config):
            pass

        def submit(self, request, prompt, max_tokens):
            return True

        def schedule(self):
            first = Work("A", 0, 1, [[0]], samples=False, tokens=[1, 2])
            return Plan([first, Work("A", 1, 1, [[0, 1]], tokens=tokens_again)])

        def complete(self, sampled):
            return []

    ops = (Submit("A", PromptData((1, 2))), Schedule())
    assert breach_of(Target(scheduler=Splitting), "scheduler", 4, ops) is None


@pytest.mark.parametrize("verdict_of_audit", [None, "all is well", {"blocks": 4}])
def test_an_engines_own_method_behind_an_adapter_is_no_capability(search, verdict_of_audit):
    class Engine(SpecCache):
        def statistics(self):
            return {"policy": "lru"}

        def snapshot(self):
            return {"free": 3}

        def audit(self):
            return verdict_of_audit

    class Adapter:
        def __init__(self, config):
            self.engine = Engine(config)

        def __getattr__(self, name):
            return getattr(self.engine, name)

    result = search(Target(cache=Adapter), ops=2000)
    assert result.verdict == "pass"
    assert "snapshot (the adapter does not offer it)" in result.skipped


def test_a_scheduler_may_refuse_for_slots_that_it_would_preallocate(search):
    class LooksAhead(PlainScheduler):
        def fits(self, length):
            return super().fits(length + 16)

    assert search(Target(scheduler=LooksAhead), ops=3000).verdict == "pass"


def test_a_lower_tier_that_favours_old_blocks_may_keep_nothing_new(regression):
    target, case = load_target("planted:tier-shrinks"), read_case(regression("tier-shrinks")).case()
    declared = replace(target, rules=replace(target.rules, favours_old_blocks=True))
    assert Executor(target).run(case).breach.signature == "the host tier stops reusing"
    assert Executor(declared).run(case).breach is None


def test_a_rule_may_depend_on_the_config():
    def breach_with(block_size):
        plain = load_target("plain")
        rules = replace(
            plain.rules,
            token_budget=1,
            for_config=lambda config: {"token_budget": None} if config.block_size == 2 else {},
        )
        case = Case("scheduler", Config(block_size, 8), (Submit("A", PromptData((1, 1))),))
        return Executor(replace(plain, rules=rules)).run(case).breach

    assert breach_with(block_size=2) is None
    assert breach_with(block_size=1).property == "bounded"
