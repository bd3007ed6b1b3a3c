"""Which quantities of a case are large, and how large."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.profile import Profile
from kvproof.harness.search.choices import Choose, pick, sometimes

_LEAST = 8
# Of the largest size that a case can afford. A search has time for only a few large cases, so
# they take the magnitudes in turn, where chance would leave some out.
_HALVINGS = (0, 2, 1, 3, 0, 4, 2, 5, 1, 3, 6)
_TOKENS_PER_EFFORT = 2


@dataclass(frozen=True)
class Shape:
    """Each field but the last is a dimension. At zero, that quantity is as small as usual."""

    live: int = 0  # Requests at once, or paths in a tree.
    sharers: int = 0  # The same, all with one prefix.
    prompt: int = 0  # Blocks of a prompt.
    output: int = 0  # Tokens that a request generates.
    drafts: int = 0
    window: int = 0  # Tokens of a window, and of its sinks.
    marks: int = 0  # Media items or runs of extra ids in a prompt, or the length of one.
    pool: int = 0  # Blocks on the device.
    tier: int = 0  # Blocks on a lower tier.
    scopes: int = 0
    name: int = 0  # Characters of a request's name, a scope's value or a digest.
    life: int = 0  # Requests that one instance serves.
    effort: int = 0  # About as much as the case may cost.

    @property
    def crowd(self) -> int:
        """How many requests are to be live at once."""
        return max(self.live, self.sharers)

    def affordable(self, blocks: int, block_size: int) -> int:
        """Return as many of these blocks as the case has the effort to fill."""
        return min(blocks, _TOKENS_PER_EFFORT * self.effort // block_size)

    def prompt_length(self, block_size: int) -> int:
        """Return the tokens of a prompt that shows every large length, or 0 if there is none."""
        in_blocks = self.affordable(self.prompt, block_size) * block_size
        return max(in_blocks, 3 * self.window, 3 * self.marks)


SMALL = Shape()


class _Dimension(NamedTuple):
    effort_each: float  # Of one unit of its size, roughly.
    most: int


_DIMENSIONS = {
    "live": _Dimension(10, 1100),
    "sharers": _Dimension(10, 1100),
    "prompt": _Dimension(4, 2200),
    "output": _Dimension(4, 1100),
    "drafts": _Dimension(8, 300),
    "window": _Dimension(8, 1100),
    "marks": _Dimension(8, 600),
    "pool": _Dimension(2, 4500),
    "tier": _Dimension(4, 2200),
    "scopes": _Dimension(8, 1100),
    "name": _Dimension(0.5, 1100),
    "life": _Dimension(4, 4500),
}


def dimensions_of(profile: Profile, contract: Contract) -> list[str]:
    """Name those that mean something for this target."""
    rules, has_pool = profile.rules, contract != "tree"
    applies = {
        "output": has_pool,
        "drafts": contract == "cache" and "speculate" in profile.capabilities[contract],
        "window": has_pool and any("window" in layout for layout in rules.layouts),
        "marks": rules.media or rules.extra_ids,
        "pool": has_pool,
        "tier": has_pool and bool(rules.lower_tiers),
        "scopes": bool(rules.scope_fields),
    }
    return [name for name in _DIMENSIONS if applies.get(name, True)]


def draw_shape(choose: Choose, first: str, others: Sequence[str], effort: int, turn: int) -> Shape:
    """Make `first` large, and in some turns one other too. `turn` counts the earlier such cases."""
    effort_each, most = _DIMENSIONS[first]
    halvings = _HALVINGS[turn % len(_HALVINGS)]
    size = _near(choose, min(most, int(effort / effort_each)) >> halvings)
    shape = Shape(effort=effort)
    if halvings > 1 and sometimes(choose):
        shape = replace(shape, **{pick(choose, others): _near(choose, 8 << choose(3))})
    return replace(shape, **{first: size})


def _near(choose: Choose, size: int) -> int:
    """Limits lie at powers of two, so half of the sizes are just past one."""
    size = max(size, _LEAST)
    if sometimes(choose):
        power_of_two = 1 << (size.bit_length() - 1)
        return power_of_two + 1 + choose(3)
    return size - choose(size // 4)
