"""An extra key hits the cache of the LoRA adapter with that id."""

import sys
from array import array

import setup_engine  # noqa: F401
import torch
from sglang.srt.managers.req import Req
from sglang.srt.mem_cache.base_prefix_cache import InsertParams
from sglang.srt.mem_cache.radix_cache import RadixCache, RadixKey
from sglang.srt.runtime_context import get_context
from sglang.srt.sampling.sampling_params import SamplingParams

get_context().override_server_args(page_size=1, device="cpu").install()
tokens = array("q", [1, 2, 3])
adapted = Req("A", "", tokens, SamplingParams(), lora_id="x")
keyed = Req("B", "", tokens, SamplingParams(), extra_key="x")
cache = RadixCache.create_simulated()
cache.insert(InsertParams(key=RadixKey(tokens, adapted.extra_key), value=torch.arange(3)))
keyed.init_next_round_input(cache)
if keyed.prefix_len:
    sys.exit(f"BUG: the base model reuses {keyed.prefix_len} tokens of the adapter's")
