"""A block leaves a 16-bit window and joins an fp8 group with its old bytes."""

import sys
from dataclasses import replace

import torch
from setup_core import layer_of, step, submit
from setup_more import start_with
from vllm.v1.kv_cache_interface import AttentionSpec, KVQuantMode

fp8 = AttentionSpec(block_size=16, num_kv_heads=1, head_size=128, dtype=torch.uint8)
fp8 = replace(fp8, kv_quant_mode=KVQuantMode.FP8_PER_TENSOR)
full = replace(layer_of("full", 16), spec=fp8)
engine = start_with([full, layer_of("window", 16)], blocks=9, length=64)
submit(engine, "A", range(48), max_tokens=2)
(new,) = step(engine).scheduled_new_reqs
plan = step(engine)
(block,) = plan.scheduled_cached_reqs.new_block_ids[0][0]
assert block in new.block_ids[1]
if block not in (plan.new_block_ids_to_zero or []):
    sys.exit(f"BUG: block {block} held 16-bit values, and is read as fp8 without being zeroed")
