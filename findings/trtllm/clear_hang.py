"""`BlockRadixTree.clear` never returns if a root has no children.

Usage: python clear_hang.py TENSORRT_LLM_SOURCE. Exits with 1 if the bug is present, 0 if not.
"""

import signal
import sys

from setup_tree import empty_tree

SECONDS = 2


def report_hang(*_):
    print(f"clear() did not return within {SECONDS} s on a tree that holds one childless root")
    sys.exit(1)


module, tree = empty_tree(tokens_per_block=1)
tree.add_or_get_existing(module.ReuseScope())

signal.signal(signal.SIGALRM, report_hang)
signal.alarm(SECONDS)
tree.clear()
signal.alarm(0)
print("not present: clear() returned")
