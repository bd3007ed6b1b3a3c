"""A device for trying an engine out while it loads, before there is a search to supply one."""

from collections.abc import Mapping, Sequence
from typing import Any

from kvproof import Prompt, Work
from kvproof.kit import Inert
from kvproof.targets.engines.releases import serving_on_trial

_TRIAL_PROMPT_LENGTH = 9
_TRIAL_TURNS = 6


class InstantDevice(Inert):
    """A device with no memory, on which all ends at once. It is its own ticket."""

    has_failed = False

    def __init__(self, tokens: Mapping[str, list[int]] | None = None) -> None:
        self.tokens = tokens or {}

    def is_done(self) -> bool:
        """It always is."""
        return True

    def step(self, work: Sequence[Work]) -> "InstantDevice":
        """Sample the same token for every request."""
        return InstantDevice({each.request: [1] if each.samples else [] for each in work})

    def fetch(self, step: "InstantDevice") -> Mapping[str, list[int]]:
        """Return what a step sampled."""
        return step.tokens

    def load(self, work: Work) -> "InstantDevice":
        """Sample as a step would."""
        return self.step([work])

    def _launch(self, *_: object, **__: object) -> "InstantDevice":
        return self

    copy = send = chore = record = _launch


def try_a_loop(scheduler: Any, *, is_tested: bool) -> None:
    """Serve two requests, so that an untested release's moved interface shows at once."""
    scheduler.use_device(InstantDevice())
    with serving_on_trial(is_tested=is_tested):
        for request in ("A", "B"):  # The second hits what the first left.
            scheduler.submit(request, Prompt([1] * _TRIAL_PROMPT_LENGTH), 2)
            for _ in range(_TRIAL_TURNS):
                scheduler.turn([])
        scheduler.counters()
