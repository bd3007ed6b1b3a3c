import pytest

from kvproof.harness.cases.failures import Killed, Raised
from kvproof.harness.properties.facts import Damaged


@pytest.mark.parametrize(
    ("fact", "signature"),
    [
        (Raised("admit", "KeyError", "evict"), "KeyError in evict"),
        (Raised("admit", "TypeError", function=None), "TypeError in admit"),
        (Raised("clear", "RecursionError", "walk"), "RecursionError in clear"),
        (Killed("remove", "SIGSEGV", ("a.py:1 in free",)), "SIGSEGV in free"),
        (Killed("remove", "exit status 0"), "exit status 0 in remove"),
    ],
)
def test_the_signature_names_the_error_and_the_function(history, fact, signature):
    assert history().verdict(fact) == f"no-crash: {signature}"


@pytest.mark.parametrize("call", ["admit", "extend", "fork", "commit"])
def test_a_call_that_can_refuse_may_let_an_injected_fault_through(history, call):
    assert history().verdict(Raised(call, "InjectedFault", is_injected=True)) is None


@pytest.mark.parametrize("call", ["release", "clear", "slots"])
def test_no_other_call_may(history, call):
    verdict = history().verdict(Raised(call, "InjectedFault", is_injected=True))
    assert verdict == f"no-crash: InjectedFault in {call}"


def test_only_resume_may_report_a_disk_that_was_damaged(history):
    lost = Raised("resume", "OSError", is_os_error=True)
    assert history().verdict(Damaged(), lost) is None
    assert history().verdict(lost) == "no-crash: OSError in resume"
    assert history().verdict(Damaged(), Raised("resume", "KeyError"))
    assert history().verdict(Damaged(), Raised("admit", "OSError", is_os_error=True))
