"""vLLM's own Scheduler, with the fingerprint model in place of its model runner."""

from collections.abc import Mapping

from kvproof.reference.target import Rules, Target, UsageError
from kvproof.reference.vocabulary import Config
from kvproof.targets.engines.vllm import ENGINE, installed_release

missing = ENGINE.missing

# The first value of each is the one that an absent option stands for.
OPTIONS_DRAWN: dict[str, tuple[bool | int | str, ...]] = {
    "token_budget": (64, 4, 6, 9),
    "long_prefill": (0, 0, 2, 5),
    "policy": ("fcfs", "priority"),
    "async": (False, True),
    "drafts": (0, 0, 1, 3),
    "connector": ("none", "recompute", "fail"),
    "reserve_whole_prompt": (True, False),
    "retention": ("default", "all"),
}


def load(variant: str, options: Mapping[str, str]) -> Target:
    with ENGINE.loading():
        number, release = installed_release()
        if not hasattr(release, "cache_config"):
            raise UsageError(f"vllm-scheduler does not run on vLLM {number}. {ENGINE.advice()}")
        from kvproof.targets.engines.vllm.scheduler import VllmScheduler

        VllmScheduler(Config(2, 8))  # Workers inherit the model's config, which is slow to build.
    rules = Rules(
        scope_fields=("lora", "lora_weights", "salt"),
        priorities=True,
        layouts=release.LAYOUTS,
        options=OPTIONS_DRAWN,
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
    )
    return Target(scheduler=VllmScheduler, rules=rules, versions={"vLLM": number})
