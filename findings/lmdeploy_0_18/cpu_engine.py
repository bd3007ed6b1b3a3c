"""LMDeploy's own Engine, loop, client and model agent on a CPU, with a toy in the model's place.

As in a real model, each token depends on all the KV and the state that its step reads.
"""

# ruff: noqa: E402
import asyncio
import contextlib
import logging
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch

sys.modules["xgrammar"] = MagicMock()  # It is imported for structured output.

from lmdeploy.messages import GenerationConfig, PytorchEngineConfig
from lmdeploy.pytorch.engine import engine as engine_module
from lmdeploy.pytorch.engine.model_agent import BaseModelAgent
from lmdeploy.pytorch.strategies.ar import ARStrategyFactory

logging.getLogger("lmdeploy").setLevel(logging.CRITICAL)

BLOCK = 64
VOCABULARY = 1000
MODEL = SimpleNamespace(
    model_paradigm="ar", bos_token_id=0, use_mrope=False, num_replicate_key_value_heads=1
)


class NoDrafts:
    def is_enabled(self):
        return False

    def post_broadcast(self, *_):
        return contextlib.nullcontext()

    async def async_model_forward(self, inputs, extra_inputs, sampling_inputs):
        return extra_inputs


class ToyAgent(BaseModelAgent):
    rank, need_output, spec_agent = 0, True, NoDrafts()
    kv_connector = memdecode_agent = cache_engine = dist_ctx = _prev_chunk_output = None

    def __init__(self, cache_config):
        self.cache_config = cache_config
        self.agent_strategy = ARStrategyFactory(MODEL).build_model_agent_strategy()
        self.step_inputs = ARStrategyFactory(MODEL).build_step_inputs()
        self.outputs = asyncio.Queue()
        self._push_output = self.outputs.put_nowait
        self.kv, self.states = {}, {}

    async def _async_model_forward(self, inputs, return_logits, cache_inputs=None):
        if cache_inputs:
            self.copy(cache_inputs.kv_restore_plan, cache_inputs.state_restore_plan)
        rows = enumerate(inputs.input_ids[0].split(inputs.seq_length.tolist()))
        self.sampled = torch.tensor([self.run_row(inputs, row, ids.tolist()) for row, ids in rows])
        if cache_inputs:
            self.copy(cache_inputs.kv_save_plan, cache_inputs.state_save_plan)
        return {"logits": [inputs.input_ids[0]]}

    def run_row(self, inputs, row, tokens):
        start, ignored = int(inputs.history_lengths[row]), int(inputs.num_ignored_history[row])
        table = inputs.block_offsets[row].tolist() + [0] * (start // BLOCK + 1)
        places = [(table[at // BLOCK], at % BLOCK) for at in range(start + len(tokens) - ignored)]
        self.kv.update(zip(places[start - ignored :], enumerate(tokens, start), strict=True))
        seen = [self.kv.get(place, 0) for place in places]
        if inputs.state_offsets is not None:
            slot = int(inputs.state_offsets[row])
            state = self.states[slot] if start else 0
            for token in tokens:
                state = hash((state, token))
            self.states[slot] = state
            seen.append(state)
        return hash(tuple(seen)) % VOCABULARY

    def copy(self, blocks, states):
        for source, target in [] if blocks is None else blocks.T.tolist():
            self.kv.update({(target, at): self.kv.get((source, at), 0) for at in range(BLOCK)})
        for source, target in zip(*states or ((), ()), strict=True):
            self.states[target] = self.states[source]

    async def async_sampling_logits(self, logits, inputs, extra_inputs, sampling_inputs):
        return self.sampled, None, self.sampled, extra_inputs


class Executor(MagicMock):
    device_type, model_config = "cpu", MODEL

    def _get_child_mock(self, **options):
        return MagicMock(**options)

    async def wait_tasks(self):
        await asyncio.Event().wait()

    async def forward_async(self, inputs):
        if inputs["delta"]:
            inputs["delta"].fill_tensors()
        await self.agent._async_step(**inputs)
        await asyncio.sleep(0)

    async def get_output_async(self):
        await asyncio.sleep(0.002)  # The step takes time, in which clients may act.
        return await self.agent.outputs.get()


def new_engine(*, blocks, window=-1, has_states=False, **settings):
    def build_executor(path, cache_config, misc_config, **_):
        cache_config.window_size = window
        if has_states:
            cache_config.states_shapes = [((1,), torch.float32)]
            spare = 2 + cache_config.prefix_cache_state_budget
            cache_config.num_state_caches = cache_config.max_batches + spare
        agent = ToyAgent(cache_config)
        return Executor(cache_config=cache_config, misc_config=misc_config, agent=agent)

    engine_module.build_executor, engine_module.EngineChecker = build_executor, MagicMock()
    config = PytorchEngineConfig(num_gpu_blocks=blocks + 1, max_batch_size=8, **settings)
    return engine_module.Engine(".", config)


async def generate(engine, session, prompt, max_tokens):
    config = GenerationConfig(max_new_tokens=max_tokens)
    stream = engine.create_instance().async_stream_infer(session, prompt, config)
    return [token async for output in stream for token in output.token_ids]


async def on_its_own(prompt, max_tokens, **settings):
    """Return the right answer: that of a new engine with room to spare."""
    return await generate(new_engine(blocks=64, **settings), 0, prompt, max_tokens)


def report(main):
    """Exit with the message that a coroutine returns, if it returns one."""
    with torch.inference_mode():
        message = asyncio.new_event_loop().run_until_complete(main)
    print(message or "no bug", file=sys.stderr, flush=True)
    os._exit(bool(message))  # The engines' tasks never end.


def first_difference(tokens, expected):
    pairs = enumerate(zip(tokens, expected, strict=True))
    return next((at for at, (token, wanted) in pairs if token != wanted), None)
