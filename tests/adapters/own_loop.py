"""The plain scheduler in a loop of its own on the simulated device, and ways to break that."""

from contextlib import suppress
from dataclasses import replace

from kvproof import Target
from kvproof.reference.device import Draft, Output
from kvproof.reference.vocabulary import InjectedFault
from kvproof.targets.plain import RULES
from kvproof.targets.plain.scheduler import PlainScheduler


class Loop(PlainScheduler):
    is_paused = False

    def use_device(self, device):
        self.device = device

    def is_busy(self):
        return bool(self.running or self.waiting) and not self.is_paused

    def turn(self, aborts):
        outputs = self.step() if self.is_busy() else []
        for request in aborts:
            self.abort(request)
        return [output for output in outputs if output.request not in aborts]

    def step(self):
        plan = self.schedule()
        self.device.preempted(plan.preempted)
        for copy in plan.copies:
            self.launch_copy(copy)
        if not plan.work:
            return []
        sampled = self.device.fetch(self.launch_step(plan.work))
        ended = self.complete(sampled)
        return [Output(name, tokens, name in ended) for name, tokens in sampled.items()]

    def launch_copy(self, copy):
        self.device.copy("a copy", [copy])

    def launch_step(self, work):
        return self.device.step(work)

    def pause(self, keeps_requests):
        self.is_paused = True
        if not keeps_requests:
            for job in [*self.running, *self.waiting]:
                self.abort(job.name)

    def unpause(self):
        self.is_paused = False

    def sleep(self, keeps_requests, keeps_host):
        self.pause(keeps_requests)
        has_slept = self.forget()
        if has_slept:
            self.device.discard()
        self.unpause()
        return has_slept

    def forget(self):
        return self.clear(preempt=True)


class LoadsOnAStreamOfItsOwn(Loop):
    """The step does not wait for the loads that it needs."""

    def launch_copy(self, copy):
        if copy.source_tier == "host":
            self.device.copy("a load", [copy], "loads", after=[self.device.record()])
        else:
            super().launch_copy(copy)


class SharesDraftKv(Loop):
    """A hit's last position has draft KV for another request's next token."""

    def launch_step(self, work):
        step = super().launch_step(work)
        self.device.draft(0, [Draft(each.request, each.slots[0]) for each in work])
        return step


class DraftsPastItsBlocks(Loop):
    def launch_step(self, work):
        step = super().launch_step(work)
        self.device.draft(0, [Draft(each.request, each.slots[0], lookahead=1) for each in work])
        return step


class SwallowsATokenOfABatch(Loop):
    def step(self):
        outputs = super().step()
        if len(outputs) > 1 and not outputs[1].is_last:
            del outputs[1]
        return outputs


class RepeatsItsTokens(Loop):
    def step(self):
        return [output._replace(tokens=2 * output.tokens) for output in super().step()]


class NeverRests(Loop):
    has_served = False

    def is_busy(self):
        self.has_served |= bool(self.running)
        return self.has_served or super().is_busy()


class SwallowsTheLastToken(Loop):
    def step(self):
        return [output for output in super().step() if not output.is_last]


class SleepsOnItsCache(Loop):
    def forget(self):
        while self.running:
            self.preempt_youngest()
        return True


class FeedsItsDraftModelUnshifted(Loop):
    def launch_step(self, work):
        step = super().launch_step(work)
        drafts = [Draft(each.request, each.slots[0], inputs=each.inputs) for each in work]
        self.device.draft(0, drafts)
        return step


class CopiesNoDraftKv(Loop):
    """Its hits may end in another's next token, as in an engine whose keys leave that out."""

    layers = "target"

    def launch_step(self, work):
        step = super().launch_step(work)
        self.device.draft(0, [Draft(each.request, each.slots[0], is_keyed=False) for each in work])
        return step

    def launch_copy(self, copy):
        self.device.copy("a copy", [copy], layers=self.layers)


class CopiesDraftKv(CopiesNoDraftKv):
    layers = "all"


class StartsFromAnyState(Loop):
    def launch_step(self, work):
        for each in work:
            if each.start == 0 and len(each.slots) > 1:
                self.start_state(each.request, each.slots[1][each.count - 1])
        return super().launch_step(work)

    def start_state(self, request, slot):
        self.device.read_blank(request, 1, slot)


class WipesItsFirstState(StartsFromAnyState):
    def start_state(self, request, slot):
        self.device.zero([range(slot, slot + 1)], group=1)
        super().start_state(request, slot)


class AddsATokenOnAbort(Loop):
    """It forgets the limit of a request that is aborted in its last step."""

    def turn(self, aborts):
        outputs = super().turn(aborts=[])
        ended = {output.request for output in outputs if output.is_last}
        for request in set(aborts) - ended:
            self.abort(request)
        return [
            output._replace(tokens=[*output.tokens, 1])
            if output.is_last and output.request in aborts
            else output
            for output in outputs
        ]


class GivesUpItsVictims(Loop):
    def step(self):
        outputs = super().step()
        victims = [job.name for job in self.waiting if job.computed]
        for name in victims:
            self.abort(name)
        return outputs + [Output(name, [], True, f"no room for rid={name}") for name in victims]


class LosesFlaggedRequests(Loop):
    flagged = None

    def flag(self, request, flags):
        self.flagged = request

    def queue(self, job):
        if job.name != self.flagged:
            super().queue(job)


class AbsorbsFaults(Loop):
    def set_failpoint(self, failpoint):
        self.failpoint = failpoint

    def step(self):
        with suppress(InjectedFault):
            self.failpoint("lookup")
        return super().step()


def target_of(loop, **rules):
    return Target(scheduler=loop, rules=replace(RULES, **rules))


correct = target_of(Loop)
racing = target_of(LoadsOnAStreamOfItsOwn)
with_faults = target_of(AbsorbsFaults, lower_tiers=("disk",), fault_points=("lookup",))
