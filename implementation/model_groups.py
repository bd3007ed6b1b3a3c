"""Fit the parts of a model's cache to groups and layouts."""

from collections import Counter
from collections.abc import Sequence
from sys import maxsize
from typing import NamedTuple

from kvproof.implementation.arithmetic import blocks_for
from kvproof.implementation.cache import KVCache
from kvproof.implementation.errors import MisuseError
from kvproof.implementation.model_past import Part
from kvproof.implementation.pools import Layout
from kvproof.reference.vocabulary import Config, Group


class Place(NamedTuple):
    """Where a part's rows are stored."""

    group: int
    layer: int  # In the group's layout, and not in the model.


def groups_for(parts: Sequence[Part]) -> tuple[tuple[Group, ...], list[Layout]]:
    """Return a group and a layout for each set of like parts: full, then window, then state."""
    kinds = ["full", "window", "state"]
    in_order = sorted(parts, key=lambda part: kinds.index(part.group.kind))
    counts = Counter((part.group, part.shape, part.dtype) for part in in_order)
    groups = tuple(group for group, _, _ in counts)
    return groups, [Layout(count, shape, dtype) for (_, shape, dtype), count in counts.items()]


def place_parts(parts: Sequence[Part], cache: KVCache) -> dict[Part, Place]:
    """Give each part a layer of a group that can hold it, or raise `MisuseError`."""
    groups = cache.config.groups
    # A wider group can stand in for a narrower one, so the narrow ones are filled first.
    narrow_first = sorted(range(len(groups)), key=lambda index: _reach(groups[index]))
    used = [0] * len(groups)
    places = {}
    for part in parts:
        fitting = (
            Place(index, used[index])
            for index in narrow_first
            if _fits(part, cache, Place(index, used[index]))
        )
        place = next(fitting, None)
        if place is None:
            raise _misfit(f"the cache has no place for layer {part.layer} of the model", parts)
        places[part] = place
        used[place.group] += 1
    if 0 in used:
        raise _misfit(f"the model has nothing to store in group {used.index(0)}", parts)
    return places


def longest_step(config: Config) -> int:
    """Return how many tokens of a prompt one step may compute."""
    if any(group.kind == "state" for group in config.groups):
        # A forward pass yields only its last state, and a hit needs one at a block's end.
        return config.block_size
    longest = maxsize
    for group, capacity in zip(config.groups, config.capacities, strict=True):
        if group.kind == "window":
            sink_blocks = blocks_for(group.sinks, config.block_size)
            # One block is set aside, since the window may begin anywhere in its first.
            room = (capacity - sink_blocks - 1) * config.block_size
            longest = min(longest, max(1, room - group.window))
    return longest


def _reach(group: Group) -> int:
    return group.window or maxsize


def _fits(part: Part, cache: KVCache, place: Place) -> bool:
    group = cache.config.groups[place.group]
    try:
        storage = cache.layer(place.layer, place.group)
    except IndexError:  # The group's layers are all taken.
        return False
    return (
        (group.kind == "state") == (part.group.kind == "state")
        and _reach(group) >= _reach(part.group)
        and (storage.shape[1:], storage.dtype) == (part.shape, part.dtype)
    )


def _misfit(problem: str, parts: Sequence[Part]) -> MisuseError:
    groups, layouts = groups_for(parts)
    return MisuseError(
        f"{problem}. It needs the groups {groups} and the layouts {layouts},"
        " which PagedModel.for_model builds"
    )
