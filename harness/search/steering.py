"""Draw less often what has gone with breaches, so that one bug does not hide the others."""

from collections import Counter
from collections.abc import Hashable

from kvproof.harness.search.choices import Choose
from kvproof.harness.search.moves import Menu
from kvproof.reference.vocabulary import Config

Traits = frozenset[Hashable]

_HARMLESS_RATE = 0.05  # A bug that ends fewer of the cases than this hides little.
_CASES_ASSUMED = 5  # So that the first few cases with a trait do not condemn it.
_LEAST_CHANCE = 0.05
_RESOLUTION = 1000


def traits_of(config: Config, menu: Menu) -> Traits:
    """Return the op kinds, features and options that a case would have."""
    palette = menu.palette
    features = {
        "host": config.host_blocks,
        "disk": config.disk_blocks,
        "partial reuse": config.partial_reuse,
        "events": config.events,
        "sinks": any(group.sinks for group in config.groups),
        "several groups": len(config.groups) > 1,
        "chunks": menu.uses_chunks,
        "reused names": menu.reuses_names,
        "samples": menu.uses_samples,
        "extra ids": palette.extra_ids,
        "media": palette.media,
        "priorities": palette.priorities,
    }
    return frozenset(
        (
            *menu.kinds,
            *menu.flags,
            *palette.scope_fields,
            *config.options.items(),
            *(group.kind for group in config.groups),
            *((name, bool(value)) for name, value in features.items()),
            ("block size", config.block_size),
            ("pool", config.num_blocks.bit_length()),
            ("spelling", palette.spelling.style),
        )
    )


class Steering:
    """Counts how the cases of one contract ended, by trait."""

    def __init__(self) -> None:
        self._cases = 0
        self._breaches = 0
        self._cases_with: Counter[Hashable] = Counter()
        self._breaches_with: Counter[Hashable] = Counter()

    def record(self, traits: Traits, *, is_breach: bool) -> None:
        """Note how a case ended."""
        self._cases += 1
        self._cases_with.update(traits)
        if is_breach:
            self._breaches += 1
            self._breaches_with.update(traits)

    def accepts(self, choose: Choose, traits: Traits) -> bool:
        """Say whether to run a case with these traits. The chance is never zero."""
        if not self._breaches:
            return True
        worst, second_worst, *_ = sorted(map(self._innocence, traits))
        chance = max(worst * second_worst, _LEAST_CHANCE)
        return choose(_RESOLUTION) < chance * _RESOLUTION

    def _innocence(self, trait: Hashable) -> float:
        """Return the rate of breaches without the trait over that with it, at most 1."""
        cases, breaches = self._cases_with[trait], self._breaches_with[trait]
        rate_with = self._rate(breaches, cases)
        rate_without = self._rate(self._breaches - breaches, self._cases - cases)
        return min((rate_without + _HARMLESS_RATE) / (rate_with + _HARMLESS_RATE), 1)

    def _rate(self, breaches: int, cases: int) -> float:
        overall = self._breaches / self._cases
        return (breaches + overall * _CASES_ASSUMED) / (cases + _CASES_ASSUMED)
