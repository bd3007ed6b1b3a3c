"""Which failures get a triage, and what the ledger keeps of one that is interrupted."""

import itertools
import signal
import sys

import pytest

from kvproof import Config, Target
from kvproof.harness.cases.case import Breach, Case, Outcome
from kvproof.harness.cases.pins import Pins
from kvproof.harness.cases.results import Observer, Result, Subject
from kvproof.harness.files.baseline import Baseline
from kvproof.harness.search.suspects import OPS_BETWEEN_SAMPLES, Lead, Suspect
from kvproof.harness.search.triage import Remark
from kvproof.harness.workflows.ledger import Ledger
from kvproof.reference.tree import SpecTree


def failure(property_name, signature):
    return Outcome(Case("tree", Config(1, 1), ()), Breach(property_name, "it failed", signature))


CRASH = failure("no-crash", "KeyError in remove")
HANG = failure("terminates", "remove")
STANDSTILL = failure("progress", "nothing is scheduled")
KILLED = failure("no-crash", "SIGKILL")


@pytest.mark.parametrize(
    ("met", "shrunk", "is_tried_again"),
    [
        (CRASH, CRASH, False),
        (HANG, HANG, False),
        (STANDSTILL, STANDSTILL, True),
        (STANDSTILL, CRASH, True),
        (HANG, CRASH, True),
    ],
)
def test_a_failure_that_shrank_into_another_is_tried_again(met, shrunk, is_tried_again, tmp_path):
    """The other may be a second bug, which this case happened to lie next to."""
    target, result = Target(tree=SpecTree), Result("own", 1)
    ledger = Ledger(target, Subject("own"), Baseline(), result, tmp_path, Observer(), Pins())
    ledger.follow(Suspect(met, Lead.of(met), ops=0, seconds=0), iter([met, shrunk]), patience=1)
    later = Suspect(met, Lead.of(met), ops=OPS_BETWEEN_SAMPLES, seconds=1)
    assert [finding.breach for finding in result.findings] == [shrunk.breach]
    assert ledger.wants(later) == is_tried_again


class Listener(Observer):
    def __init__(self):
        self.heard = []

    def found(self, finding):
        self.heard.append(finding)


@pytest.fixture
def ctrl_c_is_heeded():
    """A suite that a shell runs in the background ignores SIGINT."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def followed(met, evidence, out, interrupt_at):
    """Return the result and what was announced, or None if there were fewer lines than that.

    The lines are those of the ledger and of saving a file, from the end of the evidence on.
    """
    result, listener = Result("own", 1), Listener()
    ledger = Ledger(
        Target(tree=SpecTree), Subject("own"), Baseline(), result, out, listener, Pins()
    )
    lines, tracer = itertools.count(), sys.gettrace()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.endswith(("/ledger.py", "/case_file.py", "/writing.py")):
            return None
        if event == "line" and next(lines) == interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return trace

    def triage():
        yield from evidence
        sys._getframe(1).f_trace = trace
        sys.settrace(trace)

    try:
        ledger.follow(Suspect(met, Lead.of(met), ops=0, seconds=0), triage(), patience=1)
    except KeyboardInterrupt:
        return result, listener.heard
    finally:
        sys.settrace(tracer)
    return None


@pytest.mark.usefixtures("ctrl_c_is_heeded")
@pytest.mark.parametrize(
    ("met", "evidence", "is_confirmed"),
    [
        (STANDSTILL, [STANDSTILL, CRASH], True),
        (HANG, [HANG], True),
        (CRASH, [Remark.DOES_NOT_REPLAY], True),
        (KILLED, [Remark.DOES_NOT_REPLAY], False),
    ],
    ids=["shrunk", "a hang", "seen once", "killed once"],
)
def test_an_interrupt_at_any_line_keeps_the_finding_once(met, evidence, is_confirmed, tmp_path):
    for line in itertools.count():
        out = tmp_path / str(line)
        if not (kept := followed(met, evidence, out, interrupt_at=line)):
            break
        result, announced = kept
        (finding,) = result.findings if is_confirmed else result.unconfirmed
        assert announced == result.findings + result.unconfirmed == [finding]
        assert list(out.iterdir()) == [finding.path]
    assert line > 30


@pytest.mark.parametrize(
    ("met", "may_be_ours", "is_kept"),
    [(CRASH, False, True), (CRASH, True, False), (HANG, False, False), (KILLED, False, False)],
)
def test_an_interrupt_confirms_nothing_that_may_be_chance(met, may_be_ours, is_kept, tmp_path):
    def triage():
        yield from ()
        raise KeyboardInterrupt

    target, result = Target(tree=SpecTree), Result("own", 1)
    ledger = Ledger(target, Subject("own"), Baseline(), result, tmp_path, Observer(), Pins())
    suspect = Suspect(met, Lead.of(met), ops=0, seconds=0, may_be_ours=may_be_ours)
    with pytest.raises(KeyboardInterrupt):
        ledger.follow(suspect, triage(), patience=1)
    assert [finding.breach for finding in result.findings] == [met.breach] * is_kept
