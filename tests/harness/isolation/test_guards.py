"""kvproof neither hangs nor dies with its target, and leaves no process behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kvproof.harness.files.case_file import read_case
from kvproof.harness.isolation import interrupts
from kvproof.harness.isolation.guard import CallError, Guard

ADAPTERS = Path(__file__).parents[2] / "adapters" / "misbehaving.py"


def heed_signals():
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(tmp_path):
    """Start a check in a session of its own, so that all its processes can be found."""
    started = []

    def run(*arguments):
        command = [sys.executable, "-m", "kvproof", "check", "--seed", "1", "--json", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A suite that a shell runs in the background ignores SIGINT, and so would its children.
        pipes["preexec_fn"] = heed_signals
        started.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


def survivors(process):
    for _ in range(100):  # A killed process takes a moment to go.
        listing = subprocess.run(["ps", "-Ao", "sess=,stat=,args="], capture_output=True, text=True)
        rows = [line.split(None, 2) for line in listing.stdout.splitlines()]
        alive = [row for row in rows if row[0] == str(process.pid) and row[1][0] != "Z"]
        if not alive:
            break
        time.sleep(0.1)
    return alive


def wait_for_a_case(folder):
    for _ in range(1200):
        if cases := list(folder.glob("kvproof-cases/*.json")):
            return cases
        time.sleep(0.05)
    pytest.fail("no case was saved")


@pytest.mark.parametrize(
    ("name", "property", "place"),
    [
        ("python_loop", "terminates", "in spin"),
        pytest.param("native_loop", "terminates", "in spin_natively", marks=pytest.mark.long),
        ("lock", "terminates", "in block"),
        ("segfault", "no-crash", "in start_a_process_and_crash"),
        ("exits", "no-crash", "exit status 0"),
        ("overflow", "no-crash", "in recurse"),
    ],
)
def test_a_finding_with_its_case_and_no_process_left(start, cli, name, property, place):
    target = f"{ADAPTERS}:{name}"
    process = start(target, "--fail-fast", "--patience", "1")
    (finding,) = json.loads(process.communicate(timeout=300)[0])["findings"]
    assert (process.returncode, finding["property"], finding["length"]) == (1, property, 2)
    assert place in " ".join([finding["message"], *finding["stack"]])
    assert not [frame for frame in finding["stack"] if "guard.py" in frame or "door.py" in frame]
    assert survivors(process) == []
    assert cli("replay", finding["case"], "--target", target, "--patience", "1").returncode == 1
    assert cli("replay", finding["case"], "--target", "spec").returncode == 0


@pytest.mark.parametrize("name", ["slow", "slow_and_fragile"])
def test_a_slow_call_is_no_finding(cli, name):
    done = cli("check", f"{ADAPTERS}:{name}", "--ops", 3000, "--seed", 1, "--json")
    assert (done.returncode, done.value["findings"]) == (0, [])


@pytest.mark.long
def test_a_machine_that_was_paused_is_no_finding(start):
    process = start("spec", "--ops", "20000", "--patience", "1")
    process.stderr.readline()
    time.sleep(0.5)
    subprocess.run(["pkill", "-STOP", "-s", str(process.pid)], check=True)
    time.sleep(3)
    subprocess.run(["pkill", "-CONT", "-s", str(process.pid)], check=True)
    assert json.loads(process.communicate(timeout=300)[0])["verdict"] == "pass"


def test_what_a_target_prints_stays_out_of_the_json(cli):
    done = cli("check", f"{ADAPTERS}:noisy", "--ops", 3000, "--seed", 1, "--json")
    assert done.value["verdict"] == "pass"
    assert "noise on standard output" in done.stderr


@pytest.mark.parametrize(
    "number",
    [signal.SIGINT, signal.SIGTERM, signal.SIGHUP],
    ids=["Ctrl-C", "a timeout", "a hang-up"],
)
def test_an_interrupt_ends_the_run_and_keeps_its_findings(start, tmp_path, number):
    process = start("planted:lora-ignored", "--seconds", "600", "--jobs", "2")
    case = wait_for_a_case(tmp_path)[0]
    os.killpg(process.pid, number)
    result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["verdict"]) == (1, "fail")
    assert read_case(case).finding is not None
    assert survivors(process) == []


def test_a_signal_that_comes_twice_is_one_interrupt(cli, tmp_path):
    """`timeout` signals the process and then its group. Here the second comes as the run ends."""
    (tmp_path / "twice.py").write_text(
        "import signal\n"
        "from kvproof.harness.isolation import interrupts\n"
        "from kvproof.harness.reports.terminal import Terminal\n"
        "from kvproof.reference.tree import SpecTree\n"
        "interrupts._ECHO_SECONDS = 600\n"
        "Terminal.found = Terminal.close = lambda *_: signal.raise_signal(signal.SIGTERM)\n"
        "class Tree(SpecTree):\n"
        "    def remove(self, prompt):\n"
        "        raise KeyError\n"
    )
    done = cli("check", "twice.py:Tree", "--ops", 5000, "--seed", 1, "--json")
    assert (done.returncode, len(done.value["findings"])) == (1, 1)


def test_a_later_signal_interrupts_again(monkeypatch):
    monkeypatch.setattr(interrupts, "_ECHO_SECONDS", 0)
    handler = signal.getsignal(signal.SIGTERM)
    with interrupts.signals_as_interrupts():
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == handler


def test_an_interrupted_run_with_no_finding_is_inconclusive(start):
    process = start("spec", "--seconds", "600")
    process.stderr.readline()
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_killing_the_parent_ends_its_workers(start, tmp_path):
    process = start("planted:lora-ignored", "--seconds", "600", "--jobs", "2")
    wait_for_a_case(tmp_path)
    process.kill()
    process.wait()
    assert survivors(process) == []


def test_fuel_is_deterministic_and_the_tracer_comes_back():
    def count(log):
        while True:
            log.append(1)

    logs, tracer, limit = ([], []), sys.gettrace(), sys.getrecursionlimit()
    for log in logs:
        with pytest.raises(CallError, match="5,000 lines"), Guard(fuel=5000) as guard:
            guard.call("count", count, log)
    assert len(logs[0]) == len(logs[1]) > 1000
    assert (sys.gettrace(), sys.getrecursionlimit()) == (tracer, limit)


def test_a_cut_is_a_hang_even_if_a_finally_block_then_raises():
    def spin_and_tidy_up():
        try:
            while True:
                pass
        finally:
            raise AssertionError("the work is half done")

    with pytest.raises(CallError, match="5,000 lines"), Guard(fuel=5000) as guard:
        guard.call("spin", spin_and_tidy_up)


def test_an_interrupt_during_a_fork_is_not_lost(cli, tmp_path):
    (tmp_path / "hooked.py").write_text(
        "import os, signal\n"
        "from kvproof.reference.tree import SpecTree\n"
        "os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM))\n"
    )
    done = cli("check", "hooked.py:SpecTree", "--seconds", 20, "--json")
    assert "the run was interrupted" in done.value["inconclusive"]


def test_what_an_import_starts_does_not_outlive_the_run(start, tmp_path):
    (tmp_path / "lingering.py").write_text(
        "import subprocess, threading\n"
        "from kvproof.reference.tree import SpecTree\n"
        "threading.Thread(target=threading.Event().wait).start()\n"
        "child = subprocess.Popen(['sleep', '600'])\n"
    )
    process = start("lingering.py:SpecTree", "--ops", "500")
    assert (process.wait(timeout=60), survivors(process)) == (0, [])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_standard_output_gets_one_line():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "kvproof", "check", "spec"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    message = "kvproof: the output cannot be written: No space left on device\n"
    assert (done.returncode, done.stderr) == (2, message)


def test_an_interrupted_trace_still_prints_its_json(tmp_path):
    (tmp_path / "impatient.py").write_text(
        "import os, signal, time\n"
        "from kvproof.targets.plain.cache import PlainCache\n"
        "class Cache(PlainCache):\n"
        "    def begin_step(self):\n"
        "        os.kill(os.getppid(), signal.SIGTERM)\n"
        "        time.sleep(60)\n"
    )
    command = [sys.executable, "-m", "kvproof", "trace", "-", "--target", "impatient.py:Cache"]
    done = subprocess.run([*command, "--json"], input=b"", cwd=tmp_path, capture_output=True)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (3, "inconclusive")
