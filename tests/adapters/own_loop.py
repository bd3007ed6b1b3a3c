"""The plain scheduler in a loop of its own on the simulated device, and ways to break that."""

from dataclasses import replace

from kvproof import Target
from kvproof.reference.device import Draft, Output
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


def target_of(loop, **rules):
    return Target(scheduler=loop, rules=replace(RULES, **rules))


correct = target_of(Loop)
racing = target_of(LoadsOnAStreamOfItsOwn)
