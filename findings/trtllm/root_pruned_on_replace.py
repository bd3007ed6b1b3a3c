"""Replacing a root's only child, a short block, by a longer one drops the root from the tree.

Usage: python root_pruned_on_replace.py TENSORRT_LLM_SOURCE. Exits with 1 if the bug is present,
0 if not.
"""

import sys

from setup_tree import empty_tree

module, tree = empty_tree(tokens_per_block=2)
scope = module.ReuseScope()
module.Block([1], tree.add_or_get_existing(scope))
module.Block([1, 1], tree.add_or_get_existing(scope))

matched = tree.match(scope, [1, 1]).num_tokens
if matched != 2:
    print(
        f"after [1, 1] replaced [1], the tree has {len(tree.next)} roots"
        f" and matches {matched} of the 2 tokens just added"
    )
    sys.exit(1)
print("not present: the root survived and both tokens match")
