"""Ask a cache for whatever it can show of itself, and tell the judge."""

from kvproof.harness.cases.configs import has_one_full_group
from kvproof.harness.execution.batching import Batcher
from kvproof.harness.execution.door import Door
from kvproof.harness.properties import facts
from kvproof.harness.properties.exactness import CacheMirror
from kvproof.harness.properties.judge import Judge
from kvproof.reference.vocabulary import Config

_REQUESTS_TO_SEE_GROWTH = 200


class Inspector:
    """Each fact is judged before the next question, so that the first flaw names the finding."""

    def __init__(self, config: Config, door: Door, batcher: Batcher, judge: Judge) -> None:
        self._config = config
        self._door = door
        self._batcher = batcher
        self._tell = judge.hear
        self._mirror = judge.find(CacheMirror)
        self._faults_inspected = 0

    def look(self, after: str, *, has_cleared: bool = False) -> None:
        """Ask the quick questions, which follow every op."""
        door = self._door
        is_idle = not self._batcher.live
        is_cleared = has_cleared and is_idle
        if "counters" in door.has:
            self._tell(facts.CountersSeen(door.counters(), after, is_idle, is_cleared))
        # A snapshot is slow to make, so it is asked for only when the right one is known.
        if "snapshot" in door.has and (self._mirror.spec or is_cleared):
            self._tell(facts.TreeSeen(door.snapshot(), after, is_cleared))
        if self._config.events:
            self._look_at_events()
        if door.failpoints.count != self._faults_inspected:
            self._faults_inspected = door.failpoints.count
            self.look_at_structure()

    def look_at_structure(self) -> None:
        """Ask the slower questions, for the end of a case and for the moment after a fault."""
        door = self._door
        if "audit" in door.has:
            self._tell(facts.AuditSeen(door.audit()))
        if "links" in door.has and has_one_full_group(self._config):
            readers = self._batcher.on_device()
            self._tell(facts.LinksSeen(door.links(), readers))

    def look_at_size(self) -> None:
        """Measure an idle cache, if it has served enough for growth to stand out."""
        sequences = self._batcher.sequences
        if len(sequences) >= _REQUESTS_TO_SEE_GROWTH:
            self._tell(self._door.sizes(longest_request=max(map(len, sequences))))

    def _look_at_events(self) -> None:
        door = self._door
        faults_before = door.failpoints.count
        entries = door.entries()
        events = door.take_events()
        is_complete = door.failpoints.count == faults_before
        self._tell(facts.EventsSeen(events, entries, self._batcher.sequences, is_complete))
