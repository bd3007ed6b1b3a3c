"""One step copies a block, and copies that copy too, although all its copies are made at once."""

import sys

from setup_core import run_until_idle, start, step, submit

engine = start(["full", "state"], blocks=100, length=128, cache={"prefix_match_unit": 4})
first_turn = [5] * 10
submit(engine, "A", first_turn)
run_until_idle(engine)
submit(engine, "B", [*first_turn, *[6] * 30])
submit(engine, "C", [*first_turn, *[6] * 30, 7])
copies = [tuple(copy) for copy in step(engine).kv_cache_block_copies]
sources, targets = zip(*copies, strict=True)
# On CUDA, `copy_kv_cache_blocks_inplace` asserts that there is no such block.
if chained := set(sources) & set(targets):
    sys.exit(f"BUG: the step's copies {copies} both fill and read the blocks {chained}")
