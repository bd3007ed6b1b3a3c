"""What the engine hands its batches to: LMDeploy's own model agent, less its model and sampler."""

import asyncio
from collections import deque
from types import SimpleNamespace
from typing import Any

import torch
from lmdeploy.pytorch.engine.logits_process import SamplingInputsDelta
from lmdeploy.pytorch.engine.model_agent import agent
from lmdeploy.pytorch.strategies.ar import ARStrategyFactory

from kvproof import NO_SLOT, STOP_TOKEN, Config, Copy, Work
from kvproof.kit import INERT, Device, Ticket
from kvproof.targets.engines.blocks import slots_in_blocks
from kvproof.targets.engines.lmdeploy.tested import has_states, window_of

_STOP_WORDS = torch.tensor([[STOP_TOKEN]])
_STATE_GROUP = 1
_STATES_BESIDE_THE_BATCH = 2  # As its executor counts: one that is reserved, and one to spare.


class Sampling:
    """Stands for the sampler's inputs, of which only the stop words bear on a request's life."""

    stop_words = _STOP_WORDS

    def __init__(self, sequences: list[Any]) -> None:
        self.sequences = list(sequences)  # The agent itself knows its rows by no name.

    def get_delta(self) -> Any:
        """Return what the agent keeps for each row from step to step."""
        zeros = torch.zeros(len(self.sequences), dtype=torch.long)
        return SamplingInputsDelta(num_ignore_eos=zeros, random_offsets=zeros.clone())

    def update_delta(self, delta: Any) -> None:
        """Take that back, and ignore it."""


class _NoDrafts:
    def is_enabled(self) -> bool:
        return False

    async def async_model_forward(self, inputs: Any, extra_inputs: Any, sampling: Any) -> Any:
        return extra_inputs

    def post_broadcast(self, *_: object) -> Any:
        return INERT


class Agent(agent.BaseModelAgent):  # type: ignore[misc]
    """Its `_async_step` keeps the decoding batch and decides who stops, as on a GPU."""

    rank = 0
    need_output = True
    kv_connector = memdecode_agent = cache_engine = dist_ctx = None
    spec_agent = _NoDrafts()

    def __init__(self, config: Config, cache_config: Any, model_config: Any) -> None:
        strategies = ARStrategyFactory(model_config)
        self.agent_strategy = strategies.build_model_agent_strategy()
        self.step_inputs = strategies.build_step_inputs()
        self.cache_config = cache_config
        self.device: Device = INERT
        self.sequences: list[Any] = []  # Those of the step that is being launched.
        self.outputs: deque[tuple[Any, Ticket]] = deque()
        self._prev_chunk_output = None
        self._size = config.block_size

    async def _async_model_forward(
        self,
        inputs: Any,
        return_logits: object,
        cache_inputs: Any = None,
    ) -> dict[str, Any]:
        """Launch the step between its checkpoints' copies, as `model_forward` does."""
        plans = cache_inputs or INERT
        self._copy("a restore", plans.kv_restore_plan, plans.state_restore_plan)
        self._step = self.device.step(self._work_of(inputs))
        self._copy("a checkpoint", plans.kv_save_plan, plans.state_save_plan)
        return {"logits": [None]}

    def _slice_outs(self, logits: object, seq_length: object) -> None:
        """There are no logits."""

    async def async_sampling_logits(
        self, logits: object, inputs: Any, extra_inputs: Any, sampling: Sampling
    ) -> tuple[Any, ...]:
        """A middle chunk samples too, and nobody takes its token."""
        tokens = [self._step.tokens[sequence.resp.name] or [0] for sequence in self.sequences]
        ids = torch.tensor([token for (token,) in tokens])
        return ids, None, ids, extra_inputs

    def _push_output(self, output: Any) -> None:
        self.outputs.append((output, self._step))

    def _work_of(self, inputs: Any) -> list[Work]:
        (ids,), starts = inputs.input_ids.tolist(), inputs.history_lengths.tolist()
        counts, tables = inputs.seq_length.tolist(), inputs.block_offsets.tolist()
        ignored = inputs.num_ignored_history.tolist()
        states = None if inputs.state_offsets is None else inputs.state_offsets.tolist()
        goes_on = inputs.is_decoding or (inputs.is_chunk and not inputs.is_first_chunk)
        work = []
        for row, sequence in enumerate(self.sequences):
            start, count = starts[row], counts[row]
            blocks = [block for block in tables[row] if block]  # Rows are padded with block 0.
            slots = [[NO_SLOT] * ignored[row] + slots_in_blocks(blocks, self._size)]
            if states:
                slots.append(_state_slots(states[row], start, start + count))
            own_ids, ids = ids[:count], ids[count:]
            work.append(
                Work(
                    sequence.resp.name,
                    start,
                    count,
                    slots,
                    samples=not inputs.is_chunk or inputs.is_last_chunk,
                    tokens=None if goes_on else sequence.all_ids.tolist(),
                    inputs=own_ids,
                )
            )
        return work

    def _copy(self, what: str, blocks: Any, states: Any) -> None:
        size = self._size
        if isinstance(blocks, torch.Tensor):
            pairs = zip(*blocks.tolist(), strict=True)
            self.device.copy(what, [Copy(a * size, b * size, size) for a, b in pairs])
        if states:
            pairs = zip(*states, strict=True)
            self.device.copy(what, [Copy(int(a), int(b), 1, _STATE_GROUP) for a, b in pairs])


def _state_slots(slot: int, start: int, end: int) -> list[int]:
    """A request has one state, which each step reads and then overwrites."""
    slots = [NO_SLOT] * end
    slots[end - 1] = slot
    if start:
        slots[start - 1] = slot
    return slots


class Executor:
    """The engine waits for each step's output until `end_step` is called."""

    device_type = "cpu"

    def __init__(self, config: Config, cache_config: Any, misc_config: Any) -> None:
        # These are what its own executor takes from the model.
        cache_config.window_size = window_of(config) or -1
        if has_states(config):
            cache_config.states_shapes = [((1,), torch.float32)]
            budget = cache_config.prefix_cache_state_budget
            cache_config.num_state_caches = (
                cache_config.max_batches + _STATES_BESIDE_THE_BATCH + budget
            )
        self.cache_config, self.misc_config = cache_config, misc_config
        self.model_config = SimpleNamespace(
            model_paradigm="ar", bos_token_id=0, use_mrope=False, num_replicate_key_value_heads=1
        )
        self.agent = Agent(config, cache_config, self.model_config)
        self._step_has_ended: asyncio.Future[None] | None = None

    def init(self) -> None:
        """There are no weights to load."""

    def get_input_processor(self) -> None:
        """The model takes no media."""

    @property
    def is_awaited(self) -> bool:
        """Whether the engine is waiting for a step's output."""
        return self._step_has_ended is not None

    def end_step(self) -> None:
        """Let the engine have that output."""
        assert self._step_has_ended is not None
        self._step_has_ended.set_result(None)
        self._step_has_ended = None

    async def forward_async(self, inputs: dict[str, Any]) -> None:
        """Launch a step."""
        if inputs["delta"] is not None:
            inputs["delta"].fill_tensors()  # As its copy to the device does.
        self.agent.sequences = inputs["sampling_inputs"].sequences
        await self.agent._async_step(**inputs)

    async def get_output_async(self) -> Any:
        """Return the output of the oldest step in flight."""
        self._step_has_ended = asyncio.get_running_loop().create_future()
        await self._step_has_ended
        output, step = self.agent.outputs.popleft()
        self.agent.device.fetch(step)
        return output
