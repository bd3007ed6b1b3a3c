"""Start some engines while vLLM loads, when a failure is not yet a finding."""

import gc
import random
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kvproof import Config, Group, Media, Prompt, Scope
from kvproof.kit import Device
from kvproof.targets.engines.instant_device import InstantDevice
from kvproof.targets.engines.releases import Options, serving_on_trial
from kvproof.targets.engines.vllm.core.scheduler import VllmScheduler

_ROOMY = Config(block_size=4, num_blocks=32, host_blocks=32, events=True)
_HYBRID = (Group("full"), Group("window", window=4))
_MAMBA = (Group("full"), Group("state"))
# Each writes a model's folder. Forked workers inherit those, and could not remove their own.
_MODELS = (
    replace(_ROOMY, options={"drafts": 1, "drafter": "eagle"}),
    replace(_ROOMY, options={"drafts": 1, "drafter": "mtp"}),
)
_FEATURES = (
    replace(_ROOMY, num_blocks=4, options={"offload": "native"}),  # Its stores must be flushed.
    replace(_ROOMY, groups=_HYBRID, options={"fp8_group": "full", "offload": "simple"}),
    replace(_ROOMY, groups=_MAMBA, options={"hash_size": 1, "drafts": 1, "offload": "native"}),
    replace(_ROOMY, options={"offload": "native", "sync_loads": True, "offload_policy": "arc"}),
    replace(_ROOMY, options={"connector": "fail", "sends": True, "async": True, "async_depth": 3}),
    replace(_ROOMY, options={"max_loras": 1, "stats": True, "cache_aware": True, "loads_max": 1}),
)
_PROMPT = Prompt([1] * 11, Scope("lora", "weights", "salt"), media=[Media("image", 0, 2)])
_TURNS_OF_A_REQUEST = 12
_COMBINATIONS_PER_LAYOUT = 12


def try_deployments(drawn: Options, *, is_tested: bool) -> None:
    """Raise what a moved interface would raise in a search. A tested release needs few tries."""
    device: Any = InstantDevice()
    for config in _MODELS if is_tested else (*_MODELS, *_FEATURES):
        options = {name: value for name, value in config.options.items() if name in drawn}
        scheduler = VllmScheduler(replace(config, options=options))
        with serving_on_trial(is_tested=is_tested):
            _try_every_call(scheduler, device)
    if not is_tested:
        _try_combinations(drawn, device)
    gc.freeze()  # As vLLM does once it has started, or each collection would walk all of torch.


def _try_combinations(drawn: Options, device: Device) -> None:
    """Some calls are made only when two features meet."""
    chance = random.Random(0)
    for groups in _COMBINATIONS_PER_LAYOUT * [_ROOMY.groups, _HYBRID, _MAMBA]:
        options = {name: chance.choice(values) for name, values in drawn.items()}
        config = replace(_ROOMY, groups=groups, options=options)
        with suppress(AssertionError, ValueError):  # Those may be bugs, for the search to judge.
            _try_every_call(VllmScheduler(config), device)


def _try_every_call(scheduler: VllmScheduler, device: Device) -> None:
    scheduler.use_device(device)
    scheduler.offer("A", 4)
    for request in "ABC":  # The second hits on the device, and the third on the host.
        scheduler.submit(request, _PROMPT, max_tokens=3)
        for _ in range(_TURNS_OF_A_REQUEST):
            scheduler.turn(aborts=["nobody"])
        if request == "B":
            scheduler.clear_device(preempt=False)
    for token, request in enumerate("DE", 2):  # In a small pool, the one takes the other's blocks.
        scheduler.submit(request, Prompt([token] * 12), max_tokens=1)
    for _ in range(_TURNS_OF_A_REQUEST):
        scheduler.turn(aborts=[])
    scheduler.counters()
    scheduler.take_events()
    scheduler.entries()
    scheduler.pause(keeps_requests=True)
    scheduler.unpause()
    scheduler.sleep(keeps_requests=True, keeps_host=False)
