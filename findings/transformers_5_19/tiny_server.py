"""Start transformers' own manager and its thread on a CPU, with a tiny random Llama."""

import contextlib
import logging
from functools import partial

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig, LlamaConfig, LlamaForCausalLM
from transformers.generation.continuous_batching.input_outputs import ContinuousBatchingAsyncIOs

logging.getLogger("ContinuousBatchingLogger").setLevel(logging.CRITICAL)

HEAD_DIM = 16
PAGE = 16
BLOCK_GIB = 2 * HEAD_DIM * torch.float32.itemsize * PAGE / 2**30
PATIENCE_SECONDS = 5


class Synchronous:
    """A stream or an event of a device on which all is over at once."""

    def __init__(self, *_, **__):
        pass

    record_event = wait_event = synchronize = __init__


def without_pinning(empty, *size, pin_memory=False, **options):
    return empty(*size, **options)


# Asynchronous batching asks for CUDA's streams, and swapping for its pinned memory.
ContinuousBatchingAsyncIOs._supported_device_types = ("cpu",)
torch.Event = torch.cpu.Stream = Synchronous
torch.cpu.stream = contextlib.nullcontext
torch.empty = partial(without_pinning, torch.empty)


def new_manager(*, samples=1, after_step=lambda step: None, **settings):
    """`after_step` stands for a client's thread that acts while that step is running."""
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=HEAD_DIM,
        intermediate_size=HEAD_DIM,
        num_hidden_layers=1,
        num_attention_heads=1,
        attn_implementation="sdpa",
    )
    torch.manual_seed(0)
    model = LlamaForCausalLM(config)
    manager = model.init_continuous_batching(
        GenerationConfig(do_sample=True, eos_token_id=-1, num_return_sequences=samples),
        ContinuousBatchingConfig(page_size=PAGE, **{"max_batch_tokens": 256, **settings}),
    )
    model.register_forward_hook(lambda *_: after_step(manager.current_batch + 1))
    return manager


def errors_of(manager, count):
    """Run it for so many results, and return the error of each request that ended, or None."""
    manager.start()
    results = [manager.get_result(timeout=PATIENCE_SECONDS) for _ in range(count)]
    manager.stop(hard_stop=True)
    return {result.request_id: result.error for result in results if result}
