"""vLLM's own Scheduler, with the fingerprint model in place of its model runner."""

from collections.abc import Mapping
from functools import partial

from kvproof.reference.target import Rules, Target, UsageError
from kvproof.targets.engines.releases import TRIAL_CONFIG
from kvproof.targets.engines.vllm.tested import BLOCK_SIZES, ENGINE

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed vLLM's scheduler as a Scheduler, or raise `UsageError`."""
    with ENGINE.loading():
        installed = ENGINE.installed_release()
        if "scheduler" not in installed.release.contracts:
            raise UsageError(
                f"vllm-scheduler does not run on vLLM {installed.version}. {ENGINE.advice()}"
            )
        from kvproof.targets.engines.vllm import limits
        from kvproof.targets.engines.vllm.scheduler import VllmScheduler

        drawn = installed.release.contracts["scheduler"]
        scheduler = partial(VllmScheduler, installed.adapter, drawn)
        scheduler(TRIAL_CONFIG)  # Workers inherit the model's config, which is slow to build.
    rules = Rules(
        scope_fields=("lora", "lora_weights", "salt"),
        priorities=True,
        block_sizes=BLOCK_SIZES,
        layouts=installed.release.layouts,
        options=drawn,
        must_reach=(
            "busy_clears",
            "chunked_prefills",
            "preemptions",
            "priority_preemptions",
            "overlapped_steps",
            "accepted_drafts",
            "rejected_drafts",
            "hybrid_hits",
            "state_hits",
        ),
        shared_pool=True,
        extra_blocks=1,  # The null block.
        keeps_slots=True,
        keeps_checkpoints=("prompt",),
        frees_windows_at="next step",
        token_budget=partial(limits.token_budget, drawn),
        live_requests_max=partial(limits.running_max, drawn),
        preallocates=partial(limits.lookahead, drawn),
    )
    return Target(scheduler=scheduler, rules=rules, versions={"vLLM": installed.version})
