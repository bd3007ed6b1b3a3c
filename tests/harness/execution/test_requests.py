"""What a scheduler may lack, and requests beyond the plain: samples, oversize, further turns."""

from dataclasses import replace

import pytest

from kvproof import Config, Copy, Plan, Prompt, Rules, Scheduler, Target, Work
from kvproof.harness.cases.case import Breach, Case
from kvproof.harness.cases.ops import Abort, Schedule, Submit
from kvproof.harness.cases.profile import Profile
from kvproof.harness.cases.prompts import PromptData
from kvproof.harness.cases.results import Finding, Subject
from kvproof.harness.cli.templates.scheduler import Adapter
from kvproof.harness.execution.executor import Executor
from kvproof.harness.files.case_file import case_file_of
from kvproof.targets.plain import RULES
from kvproof.targets.plain.scheduler import PlainScheduler
from kvproof.testing import checked

ONE = PromptData((1,))


def breach_of(scheduler, *ops, blocks=4, rules=None):
    target = Target(scheduler=scheduler, rules=rules or Rules())
    return Executor(target).run(Case("scheduler", Config(2, blocks), ops)).breach


class InheritsEmptyMethods(Adapter, Scheduler):
    pass


@pytest.mark.parametrize("scheduler", [Adapter, InheritsEmptyMethods])
def test_it_passes_with_no_abort_and_no_clear_and_says_so(search, scheduler):
    result = search(Target(scheduler=scheduler), ops=4000)
    assert (result.verdict, result.doubts) == ("pass", [])
    assert not result.reached["aborts"]
    for method in ("abort", "clear", "submit_samples"):
        assert f"{method} (the adapter does not offer it)" in result.skipped


@pytest.mark.parametrize(
    ("rules", "needs_hits"),
    [
        (Rules(layouts=(("window",),)), False),
        (Rules(layouts=(("window",),), keeps_windows=True), True),
        (Rules(layouts=(("full",), ("window",))), True),
    ],
)
def test_a_pass_needs_hits_unless_every_layout_has_a_window_that_is_not_kept(rules, needs_hits):
    profile = Profile(("scheduler",), rules, {"scheduler": frozenset()})
    assert ("hits" in profile.must_reach("scheduler")) == needs_hits


def test_a_case_with_an_abort_is_no_pass_without_one(replay_on, regression):
    result = replay_on(Target(scheduler=Adapter), regression("aborts-kept"))
    assert result.verdict == "inconclusive"
    assert "abort" in result.doubts[0]


def test_abort_and_clear_may_come_through_getattr():
    class Wrapper:
        def __init__(self, config):
            self.inner = PlainScheduler(config)

        def __getattr__(self, name):
            return getattr(self.inner, name)

    with checked(Target(scheduler=Wrapper, rules=RULES), "scheduler", Config(2, 4)) as scheduler:
        scheduler.submit("A", Prompt([1]))
        assert (scheduler.abort("A"), scheduler.clear()) == (True, True)


class RefusesLate(Adapter):
    """It takes every request, and reports at once the end of one past its limit."""

    limit = 8

    def __init__(self, config):
        super().__init__(config)
        self.refused = []

    def submit(self, request, prompt, max_tokens):
        if len(prompt.tokens) + max_tokens > self.limit:
            self.refused.append(request)
            return True
        return super().submit(request, prompt, max_tokens)

    def complete(self, sampled):
        refused, self.refused = self.refused, []
        return super().complete(sampled) + refused


def test_only_a_request_that_cannot_fit_may_be_refused_late():
    class RefusesWhatFits(RefusesLate):
        limit = 7

    assert breach_of(RefusesLate, Submit("A", PromptData((1,) * 8))) is None
    breach = breach_of(RefusesWhatFits, Submit("A", PromptData((1,) * 7)))
    assert breach.kind() == ("progress", "a request is dropped")


def test_a_refusal_may_not_take_others_with_it(search):
    class FailsAll(Adapter):
        failed = ()

        def submit(self, request, prompt, max_tokens):
            if not super().submit(request, prompt, max_tokens):
                self.failed = [*self.failed, request, *(each.name for each in self.engine.waiting)]
                self.engine.waiting.clear()
            return True

        def complete(self, sampled):
            failed, self.failed = self.failed, ()
            return [*super().complete(sampled), *failed]

    (finding,) = search(Target(scheduler=FailsAll), ops=5000, fail_fast=True).findings
    assert finding.breach.kind() == ("progress", "a request is dropped")
    assert [type(op) for op in finding.case.ops] == [Submit, Submit]


class ShedsTheSecond(RefusesLate):
    def submit(self, request, prompt, max_tokens):
        self.limit = 0 if request == "B" else 8
        return super().submit(request, prompt, max_tokens)


@pytest.mark.parametrize(
    ("names", "sheds", "is_allowed"), [("AB", True, True), ("AB", False, False), ("B", True, False)]
)
def test_shedding_needs_the_rule_and_another_request(names, sheds, is_allowed):
    ops = [Submit(name, ONE) for name in names]
    breach = breach_of(ShedsTheSecond, *ops, rules=Rules(sheds_requests=sheds))
    assert (breach is None) == is_allowed


def scripted(*plans):
    class Scripted:
        """It gives these plans, and ends each request with its second token."""

        def __init__(self, config):
            self.plans, self.counts, self.aborted = list(plans), {}, []

        def submit(self, request, prompt, max_tokens):
            return False

        def submit_samples(self, requests, prompt, max_tokens):
            self.counts = dict.fromkeys(requests, 0)
            return True

        def schedule(self):
            return self.plans.pop(0) if self.plans else Plan()

        def complete(self, sampled):
            for name in sampled:
                self.counts[name] += 1
            return [name for name in sampled if self.counts[name] == 2]

    return Scripted


@pytest.mark.parametrize(
    ("second_slots", "copies", "found"),
    [([2, 3], [Copy(0, 2, 1)], None), ([2, 3], [], "right-kv"), ([0, 1], [], "sole-writer")],
    ids=["copied", "not copied", "shared"],
)
def test_samples_may_share_a_prompt_and_not_what_follows_it(second_slots, copies, found):
    prompt = [Work("A", 0, 1, [[0]], tokens=[1]), Work("A#2", 1, 0, [[0]], tokens=[1])]
    decode = [Work("A", 1, 1, [[0, 1]]), Work("A#2", 1, 1, [second_slots])]
    scheduler = scripted(Plan(prompt), Plan(decode, copies=copies))
    breach = breach_of(scheduler, Submit("A", ONE, (2, 2), samples=((3, 3),)), Schedule(2))
    assert (breach and breach.property) == found


def test_samples_share_a_limit_and_are_aborted_together():
    target = Target(scheduler=PlainScheduler, rules=RULES)
    execution = Executor(target).start("scheduler", Config(2, 16))
    execution.apply(Submit("A", ONE, (2, 2, 2), samples=((3,), (4, 4, 4, 4))))
    answers = {name: job.script.symbols[1:] for name, job in execution.run.submitted.items()}
    assert answers == {"A": (2, 2, 2), "A#2": (3, 100), "A#3": (4, 4, 4)}
    execution.apply(Abort("A"))
    assert (execution.run.live, execution.finish().breach) == ({}, None)


@pytest.mark.parametrize(
    ("op", "format"), [(Abort("A"), 1), (Submit("A", ONE, samples=((1,),)), 2)]
)
def test_only_samples_need_the_newer_format(op, format):
    case = Case("scheduler", Config(1, 1), (op,))
    finding = Finding(Subject("own"), case, Breach("no-crash", "", ""), notes=[""])
    assert case_file_of(finding).format == format


def test_a_bug_that_only_a_further_turn_shows_is_found(search):
    class SpoilsTheLastBlockOfAnAnswer(PlainScheduler):
        """No step of its own reads that block again. Only a prompt with the whole answer does."""

        spoiled = ()

        def complete(self, sampled):
            for job in self.running:
                is_last = sampled.get(job.name) and len(job.tokens) + 1 == job.limit
                if is_last and len(job.tokens) >= len(job.prompt.tokens) + 2:
                    slots = self.cache.slots(job.name, 0)
                    self.spoiled = [Copy(slots[0], slots[job.computed - 1], 1)]
            return super().complete(sampled)

        def schedule(self):
            plan, spoiled, self.spoiled = super().schedule(), self.spoiled, ()
            return replace(plan, copies=[*spoiled, *plan.copies])

    rules = replace(RULES, layouts=(("full",),), lower_tiers=())
    target = Target(scheduler=SpoilsTheLastBlockOfAnAnswer, rules=rules)
    (finding,) = search(target, ops=10_000, fail_fast=True).findings
    assert finding.breach.property == "right-kv"
    assert any(len(op.output) >= 3 for op in finding.case.ops if isinstance(op, Submit))
