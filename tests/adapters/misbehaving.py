"""Trees that fail in every way that a guard must survive, on removing from a scope with a salt."""

import collections
import ctypes
import itertools
import os
import subprocess
import threading
import time

from kvproof import Rules, Target
from kvproof.reference.tree import SpecTree


def misbehaving(action):
    class Tree(SpecTree):
        def remove(self, prompt):
            if prompt.scope.salt:
                action()
            super().remove(prompt)

    return Target(tree=Tree, rules=Rules(scope_fields=("salt",)))


def spin():
    while True:
        try:
            len("a loop that swallows every error")
        except Exception:
            continue


def spin_natively():
    collections.deque(itertools.repeat(None), maxlen=0)


def block():
    lock = threading.Lock()
    with lock:
        lock.acquire()


def start_a_process_and_crash():
    subprocess.Popen(["sleep", "600"])
    ctypes.string_at(0)


def dawdle_once(done=[]):  # noqa: B006
    if not done:
        done.append(time.sleep(1.5))


def stall_once_in_a_critical_section(inside=[]):  # noqa: B006
    assert not inside, "the last call never left"
    inside.append(True)
    if not os.path.exists("stalled"):
        open("stalled", "w").close()
        time.sleep(1.5)
    inside.clear()


def recurse():
    recurse()


python_loop = misbehaving(spin)
native_loop = misbehaving(spin_natively)
lock = misbehaving(block)
segfault = misbehaving(start_a_process_and_crash)
exits = misbehaving(lambda: os._exit(0))
overflow = misbehaving(recurse)
slow = misbehaving(dawdle_once)
slow_and_fragile = misbehaving(stall_once_in_a_critical_section)
noisy = misbehaving(lambda: print("noise on standard output"))
