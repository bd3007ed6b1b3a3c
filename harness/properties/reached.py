"""Name what a case has shown, for the counts in `reached` that tell a pass from a thin search."""

from collections import Counter
from collections.abc import Iterator, Mapping

from kvproof.harness.cases.configs import layout_of
from kvproof.harness.cases.prompts import DEFAULT_SCOPE, PromptData
from kvproof.reference.vocabulary import Config


def shown_by_admission(config: Config, prompt: PromptData, hit: int, end: int) -> Iterator[str]:
    """Yield the features at work when a cache gives slots to the positions from `hit` to `end`."""
    if end < len(prompt.tokens):
        yield "chunked_prefills"
    if prompt.priority:
        yield "priorities"
    if hit == 0:
        return
    yield "hits"
    if hit % config.block_size:
        yield "partial_hits"
    if prompt.scope != DEFAULT_SCOPE:
        yield "scoped_hits"
    if any(prompt.extra_ids[:hit]):
        yield "extra_id_hits"
    if prompt.media and prompt.media[0].offset < hit:
        yield "media_hits"
    if len(config.groups) > 1:
        yield "hybrid_hits"
    full_windows = [g for g in config.groups if g.kind == "window" and g.window <= hit]
    if full_windows:
        yield "window_hits"
    if any(group.sinks for group in full_windows):
        yield "sink_hits"
    if "state" in layout_of(config):
        yield "state_hits"


def shown_by_scheduled_hit(config: Config) -> Iterator[str]:
    """Yield the features at work when a scheduler starts a request past its first token."""
    kinds = set(layout_of(config))
    yield "hits"
    if len(kinds) > 1:
        yield "hybrid_hits"
    if "window" in kinds:
        yield "window_hits"
    if "state" in kinds:
        yield "state_hits"


def shown_by_faults(fired: Mapping[str, int]) -> Counter[str]:
    """Return the counts for a case in which each fault point failed this many times."""
    total = sum(fired.values())
    counts = Counter({f"fault:{point}": count for point, count in fired.items()})
    counts.update(faults=total, interruptions=total)
    return counts
