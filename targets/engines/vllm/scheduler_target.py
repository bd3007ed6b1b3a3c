"""vLLM's own EngineCore, with its scheduler, runner and connectors, on a simulated device."""

from collections.abc import Mapping
from functools import partial

from kvproof import Rules, Target
from kvproof.kit import UsageError
from kvproof.targets.engines.vllm.core import rules
from kvproof.targets.engines.vllm.core.options import FLAGS, MEANINGS
from kvproof.targets.engines.vllm.tested import BLOCK_SIZES, ENGINE

OPTION_MEANINGS = MEANINGS

_SOURCES = (
    "vllm.v1.core",
    "vllm.v1.request",
    "vllm.distributed.kv_transfer.kv_connector.v1.offloading",
    "vllm.v1.kv_offload.cpu.manager",
    "vllm.v1.kv_offload.cpu.policies",
    "vllm.v1.simple_kv_offload.manager",
)
_MUST_REACH = (
    "busy_clears",
    "chunked_prefills",
    "preemptions",
    "priority_preemptions",
    "overlapped_steps",
    "accepted_drafts",
    "rejected_drafts",
    "draft_model_runs",
    "hybrid_hits",
    "state_hits",
    "host_hit_blocks",
    "late_copies",
    "sends",
    "pauses",
    "sleeps",
)

missing = ENGINE.missing


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the installed vLLM's engine core as a Scheduler, or raise `UsageError`."""
    with ENGINE.loading():
        installed = ENGINE.installed_release()
        if "scheduler" not in installed.release.contracts:
            raise UsageError(
                f"vllm-scheduler does not run on vLLM {installed.version}. {ENGINE.advice()}"
            )
        from kvproof.targets.engines.vllm.core.scheduler import VllmScheduler
        from kvproof.targets.engines.vllm.core.trial import try_deployments

        drawn = installed.release.contracts["scheduler"]
        try_deployments(drawn, is_tested=installed.is_tested)
    declared = Rules(
        scope_fields=("lora", "lora_weights", "salt"),
        media=True,
        priorities=True,
        block_sizes=BLOCK_SIZES,
        # The most code is for the models that have attention and Mamba both.
        layouts=(*installed.release.layouts, ("full", "state"), ("full", "state")),
        lower_tiers=("host",),
        options=drawn,
        request_flags=FLAGS,
        must_reach=_MUST_REACH,
        shared_pool=True,
        extra_blocks=1,  # The null block.
        keeps_slots=True,
        keeps_checkpoints=("prompt",),
        frees_windows_at="next step",
        token_budget=rules.token_budget,
        live_requests_max=rules.running_max,
        preallocates=rules.lookahead,
        steps_after_abort=0,
        for_config=rules.for_config,
    )
    return Target(
        scheduler=partial(VllmScheduler, may_refuse_options=not installed.is_tested),
        rules=declared,
        versions={"vLLM": installed.version},
        notices=installed.notices,
        sources=_SOURCES,
    )
