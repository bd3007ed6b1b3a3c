"""Written histories: lists of facts that go straight to the judge, with no target."""

import pytest

from kvproof import Config, Group, Prompt, Rules
from kvproof.harness.cases.violation import Violation
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext
from kvproof.harness.properties.judge import Judge
from kvproof.harness.properties.requests import Reader, Script


class History:
    """By default: a cache of four blocks of two tokens, with full attention and no rules."""

    def __init__(self, source="cache", config=None, groups=None, **rules):
        config = config or Config(2, 4, groups or (Group(),))
        self.context = CaseContext(config, Rules(**rules))
        self._judge = Judge(source, self.context)

    def reader(self, name, tokens, *slots, start=0, end=None, drafts=0, **prompt):
        """Describe a request, with a list of slots for each group, or else slots of its own."""
        prompt = Prompt(tokens, **prompt)
        prefixes = self.context.fingerprints.of(prompt.scope, prompt.symbols())
        slots = slots or [list(range(len(tokens)))] * len(self.context.config.groups)
        return Reader(name, prefixes, start, len(tokens) if end is None else end, drafts, slots)

    def served(self, reader):
        """Return the facts of a request that is admitted and has its first step."""
        step = facts.Launched([reader]), facts.Finished(reader), facts.Committed(reader)
        return (facts.Admitted(reader), *step)

    def submitted(self, name, tokens, output=(9,), **fields):
        prefixes = self.reader(name, tokens).prefixes
        script = Script(len(tokens), (*tokens, *output))
        return facts.Submitted(name, script, max_tokens=len(output), prefixes=prefixes, **fields)

    def run_to_its_end(self, name, tokens, hit=0):
        """Return the facts of a scheduler's request that ends in one step, and of idle steps."""
        reader = self.reader(name, tokens, start=hit)
        step = facts.Launched([reader]), facts.Planned([reader]), facts.Started(reader)
        end = facts.Delivered(reader, len(tokens)), facts.ReportedEnded(name)
        return (self.submitted(name, tokens), *step, *end, *[facts.Planned([])] * 3)

    def verdict(self, *history):
        """Return `property: signature`, or None. All but the last fact must be accepted."""
        for fact in history[:-1]:
            self._judge.hear(fact)
        try:
            self._judge.hear(history[-1])
        except Violation as violation:
            self.violation = violation
            return f"{violation.property}: {violation.signature}"
        return None


@pytest.fixture
def history():
    return History
