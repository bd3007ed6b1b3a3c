"""Make every call on an untested release's manager, while a failure is not yet a finding."""

from dataclasses import replace

from vllm.distributed import kv_events

from kvproof import Group, Media, Prompt, Scope
from kvproof.targets.engines.releases import TRIAL_CONFIG, Installed, try_every_call
from kvproof.targets.engines.vllm import translate
from kvproof.targets.engines.vllm.manager import VllmCache

_RICH_PROMPT = Prompt([5, 6, 7], Scope("lora", "weights", "salt"), media=[Media("image", 0, 1)])
_TOO_LONG = Prompt([8] * 1000)


def try_release(installed: Installed) -> None:
    """Raise whatever a moved interface would raise in a search. Call this inside `loading`."""
    if installed.adapter.EVENTS_NAME_GROUPS:
        # Older events have no group, so a renamed field would otherwise read as group 0.
        translate.require(kv_events.BlockStored, "group_idx")
        translate.require(kv_events.BlockRemoved, "group_idx")
    for layout in installed.release.layouts:
        groups = tuple(Group(kind, window=4 if kind == "window" else 0) for kind in layout)
        config = replace(TRIAL_CONFIG, groups=groups, events=True)
        cache = VllmCache(installed.adapter, config)
        try_every_call(cache)
        _try_the_other_calls(cache)


def _try_the_other_calls(cache: VllmCache) -> None:
    """Use a scope, media, drafts, a refusal, the counters and the events."""
    cache.begin_step()
    cache.admit("C", _RICH_PROMPT, budget=3)
    cache.commit("C")
    cache.begin_step()
    cache.extend("C", [4])
    if cache.speculate("C", [5, 6]):
        cache.truncate("C", 5)
    cache.commit("C")
    cache.admit("D", _TOO_LONG, budget=len(_TOO_LONG.tokens))
    cache.counters()
    cache.take_events()
    list(cache.entries())
