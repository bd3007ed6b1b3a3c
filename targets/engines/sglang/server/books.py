"""What SGLang's own checks and counters say of a scheduler."""

from typing import Any


class Books:
    """Its checks run in every turn. They report here, where they would end the scheduler."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._flaws: list[str] = []
        scheduler.invariant_checker.reporter = self

    def report(self, severity: object, message: str) -> None:
        """Take what one of SGLang's checks has found. The first flaw explains the others."""
        self._flaws = self._flaws or [message]

    def flaws(self) -> list[str]:
        """Return that, and what the tree finds in itself, which SGLang asks only of a hybrid."""
        tree = self._scheduler.tree_cache
        if self._flaws or not self._scheduler.is_fully_idle() or not tree.supports_prefix_sharing():
            return self._flaws
        try:
            tree.sanity_check()
        except AssertionError as error:
            return [str(error)]
        return []
