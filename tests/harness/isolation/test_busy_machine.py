"""A long pause in native code, as for a garbage collection, is no hang on a busy machine."""

import os
import sys
import time

import pytest

from kvproof.harness.isolation import watchdog
from kvproof.harness.isolation.busy_machine import cpu_seconds_of, patience_used


@pytest.mark.parametrize(
    ("cpu_seconds", "used"),
    [(0, 8), (0.5, 8), (1, 2), (3, 3), (8, 8), (16, 8)],
    ids=["blocked", "nearly idle", "starved", "on a share", "on a core", "on two"],
)
def test_what_eight_silent_seconds_cost(cpu_seconds, used):
    assert patience_used(8, cpu_seconds) == used


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says")
def test_the_cpu_time_is_that_which_the_process_reads_itself():
    before = time.process_time()
    assert before - 0.1 <= cpu_seconds_of(os.getpid()) <= time.process_time() + 0.1


def test_a_child_that_computes_on_a_fifth_of_a_core_gets_longer(monkeypatch):
    def pause_without_a_pulse(journal, send):
        time.sleep(1.5)  # With this patience, a child that waits has 1.1 seconds.
        send("done")

    monkeypatch.setattr(watchdog, "cpu_seconds_of", lambda pid: time.monotonic() / 5)
    assert list(watchdog.messages_from(pause_without_a_pulse, patience=0.5)) == ["done"]
