"""Start some engines while SGLang loads, when a failure is not yet a finding."""

import gc
from dataclasses import replace
from typing import Any

from kvproof import Config, Group, Prompt, Scope
from kvproof.targets.engines.instant_device import InstantDevice
from kvproof.targets.engines.releases import serving_on_trial
from kvproof.targets.engines.sglang.server.scheduler import SglangScheduler

_PLAIN = Config(block_size=4, num_blocks=32)
_TIERED = replace(_PLAIN, host_blocks=32, disk_blocks=32)
_FULL, _WINDOW, _STATE = Group("full"), Group("window", window=4), Group("state")
_FEATURES = (
    replace(_PLAIN, groups=(_FULL, _STATE), options={"drafts": 1, "core": "python"}),
    replace(_PLAIN, options={"overlap": False, "chunk": 4, "mixed_chunks": True, "max_loras": 1}),
    replace(_TIERED, groups=(_FULL, _WINDOW), options={"sessions": "streaming", "storage": True}),
    replace(_TIERED, groups=(_FULL, _WINDOW, _STATE), options={"write_policy": "write_back"}),
    replace(_TIERED, options={"decode_only": True}),
)
_PROMPT = Prompt([1] * 11, Scope(lora="lora", salt="salt"))
_TURNS_OF_A_REQUEST = 12


def try_deployments(*, is_tested: bool) -> None:
    """Raise what a moved interface would raise in a search. A tested release needs few tries."""
    device: Any = InstantDevice()
    for config in (_PLAIN,) if is_tested else (_PLAIN, *_FEATURES):
        scheduler = SglangScheduler(config)
        with serving_on_trial(is_tested=is_tested):
            _try_every_call(scheduler, device)
    gc.freeze()  # As SGLang does once it has started, or each collection would walk all of torch.


def _try_every_call(scheduler: SglangScheduler, device: Any) -> None:
    scheduler.use_device(device)
    for request in "AB":  # The second hits what the first left.
        scheduler.submit(request, _PROMPT, max_tokens=3)
        for _ in range(_TURNS_OF_A_REQUEST):
            scheduler.turn(aborts=["nobody"])
    scheduler.is_busy()
    scheduler.counters()
    scheduler.audit()
    scheduler.pause(keeps_requests=True)
    scheduler.unpause()
    scheduler.clear(preempt=False)
