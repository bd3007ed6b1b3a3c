"""Everything that the judge can hear. A fact says what happened, and never whether it was right."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from kvproof.harness.cases.case import Contract
from kvproof.harness.cases.failures import Hung, Killed, Raised, Stalled
from kvproof.harness.cases.prompts import PromptData, ScopeData
from kvproof.harness.properties.requests import Reader, Script
from kvproof.reference.device import Layers
from kvproof.reference.vocabulary import Copy, Counters, Entry, Event, Link, Snapshot, Tier

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# What the door tells of a call. Those of `cases/failures.py` are facts too.


class Answered(Struct, frozen=True):
    """A call that changes a cache returned. One that a fault ended counts as refused."""

    call: str
    arguments: tuple[object, ...] = ()
    answer: object = None


class Faulted(Struct, frozen=True):
    """A fault point failed during a call, which may or may not have absorbed that."""

    call: str


class Located(Struct, frozen=True):
    """The target gave a request's slots in one group."""

    request: str
    group: int
    highest_slot: int


# What the fake worker tells.


class Launched(Struct, frozen=True):
    """A step is about to write. The bystanders are live on the device, but not in the step."""

    batch: Sequence[Reader]
    bystanders: Sequence[Reader] = ()
    is_filler: bool = False  # One of the many steps that only build up a scale case.


class Read(Struct, frozen=True):
    """A step read a run of positions. If one of them has no slot, there are no values."""

    reader: Reader
    group: int
    positions: range
    values: Sequence[int]


class Loaded(Struct, frozen=True):
    """A load from outside is about to fill the reader's positions, or to wipe them if it failed."""

    reader: Reader
    bystanders: Sequence[Reader] = ()
    succeeded: bool = True


class Copied(Struct, frozen=True):
    """The simulated device made these copies, all at once. With no source, slots were wiped."""

    what: str
    copies: Sequence[Copy]
    layers: Layers = "all"


class CopyLaunched(Struct, frozen=True):
    """These copies are in flight from now until they are told as made."""

    copied: Copied


class BlankStateRead(Struct, frozen=True):
    """A request's first state had this value, or a slot that its attention reads and masks."""

    request: str
    group: int
    slot: int
    value: int


class DraftWritten(Struct, frozen=True):
    """A draft model wrote its KV for the reader's positions, beside a group's own."""

    reader: Reader  # Each of its fingerprints takes in the next token.
    group: int
    guesses: range  # The positions after those, which it filled with what may be wrong.


class DraftRead(Struct, frozen=True):
    """Like `Read`, for a draft model."""

    reader: Reader
    group: int
    positions: range
    values: Sequence[int]
    is_keyed: bool = True  # See `Draft`.


# The Tree contract.


class RootAdded(Struct, frozen=True):
    """A root was published, and nothing attached to it."""

    scope: ScopeData


class Attached(Struct, frozen=True):
    """A prompt was stored under its root."""

    prompt: PromptData


class Matched(Struct, frozen=True):
    """The tree said that it has this many leading tokens of a prompt."""

    prompt: PromptData
    is_partial: bool
    length: int


class Pruned(Struct, frozen=True):
    """A prompt's last block was removed, with all below it."""

    prompt: PromptData


# The Cache contract.


class Admitted(Struct, frozen=True):
    """A request got its first slots. Its hit is `reader.start`."""

    reader: Reader
    priority: int = 0


class Extended(Struct, frozen=True):
    """A request got slots for the positions from `reader.start` on."""

    reader: Reader
    prompt_length: int


class Drafted(Struct, frozen=True):
    """A request got slots for its drafts."""

    reader: Reader


class Refused(Struct, frozen=True):
    """A request got no slots for its positions up to `end`."""

    call: Literal["admit", "extend"]
    request: str
    end: int
    is_first_in_step: bool = True


class Forked(Struct, frozen=True):
    """A request started with all that another had computed."""

    parent: str
    child: Reader


class Moved(Struct, frozen=True):
    """A request was suspended or resumed."""

    reader: Reader
    is_suspended: bool


class LeftInFlight(Struct, frozen=True):
    """The cache was told that a request's step is on the device, and may hear of the next first."""

    reader: Reader


class Finished(Struct, frozen=True):
    """The model has run a request's part of a step, and the commit is next."""

    reader: Reader


class Committed(Struct, frozen=True):
    """The cache was told that a request's positions are computed. Rejected drafts are gone."""

    reader: Reader


class Released(Struct, frozen=True):
    """A request ended. One that is abandoned had slots for a step that it never committed."""

    reader: Reader
    is_abandoned: bool = False


class Cleared(Struct, frozen=True):
    """A clear succeeded, with these requests live."""

    live: Sequence[Reader] = ()
    is_quiet: bool = True  # False if a scheduler has requests, or may not be done with the last.


class ClearRefused(Struct, frozen=True):
    """A clear returned False."""

    is_idle: bool


class Damaged(Struct, frozen=True):
    """The files of the disk tier were corrupted or cut short."""


class Probing(Struct, frozen=True):
    """Every request is released, and the next is the longest that an idle cache must take."""

    probe_length: int
    has_counters: bool


# The Scheduler contract.


class Submitted(Struct, frozen=True):
    """A request was offered to the scheduler."""

    request: str
    script: Script
    is_queued: bool = True
    max_tokens: int = 1
    prefixes: list[int] = []  # The fingerprints of its prompt.
    priority: int = 0
    is_plain: bool = True  # It has no media and no extra ids.
    is_loaded: bool = False  # An outside store holds some of it.
    forgoes_hit: bool = False  # A flag says so.
    forgoes_output: bool = False  # Likewise.
    samples: int = 1  # How many answers its prompt gets, this one included.

    @property
    def length_asked(self) -> int:
        """Its prompt and the most tokens that it may get."""
        return self.script.prompt_length + self.max_tokens


class Scheduled(Struct, frozen=True):
    """A plan has work for a request. It gives the tokens if the request starts, or starts again."""

    request: str
    tokens: Sequence[int] | None = None


class Planned(Struct, frozen=True):
    """A plan's step has run, and these requests are waiting for a load."""

    batch: Sequence[Reader]
    loading: Sequence[str] = ()

    @property
    def positions(self) -> int:
        """How many the step computed."""
        return sum(reader.end - reader.start for reader in self.batch)


class Started(Struct, frozen=True):
    """A request has had its first step. Its hit is `reader.start`."""

    reader: Reader
    steps_waited: int = 0


class Fed(Struct, frozen=True):
    """The model was given these token ids for a request's positions, if the plan says."""

    reader: Reader
    inputs: Sequence[int] | None
    samples: bool = True
    model: str = "model"  # Or "draft model".


class Delivered(Struct, frozen=True):
    """A step was completed, with a request's tokens up to `position` if it sampled any.

    It is stale if the request has lost its blocks since that step was planned.
    """

    reader: Reader
    position: int | None = None
    is_stale: bool = False


class Preempted(Struct, frozen=True):
    """A plan took a request's blocks away."""

    request: str


class Sampled(Struct, frozen=True):
    """A step sampled a request's tokens up to this position."""

    request: str
    position: int


class Aborted(Struct, frozen=True):
    """A request was ended from outside."""

    request: str


class ReportedEnded(Struct, frozen=True):
    """The scheduler reported that a request is over."""

    request: str
    error: str = ""  # Why the engine gave it up, if it did.


class Draining(Struct, frozen=True):
    """No more requests will arrive, and every load will succeed."""


class DrainStep(Struct, frozen=True):
    """While draining, the scheduler planned one more step."""

    is_idle: bool


class Streamed(Struct, frozen=True):
    """An engine with a loop of its own handed these tokens to a request's client."""

    request: str
    tokens: Sequence[int]
    is_last: bool = False  # And the request did not fail.


class WentIdle(Struct, frozen=True):
    """An engine's loop has stopped turning to wait for input, and it is not paused."""


class StillBusy(Struct, frozen=True):
    """With no request live and every copy ended, an engine's loop has made this many turns."""

    turns: int


class LastClearRefused(Struct, frozen=True):
    """The clear that ends a case returned False, when every request had ended."""


# The end of a case, under the Cache and Scheduler contracts.


class Probed(Struct, frozen=True):
    """A prompt came again and again, after others had pushed it down to a tier.

    These are its least hit on a new instance, and its greatest on the one that ran the case.
    """

    tier: Tier
    rounds: int
    when_new: int
    when_used: int


# A trace, whose requests are too long to be followed position by position.


class TraceRefused(Struct, frozen=True):
    """A request that is alone, and that fits, got no slots."""

    call: Literal["admit", "extend"]
    request: str


class TraceLocated(Struct, frozen=True):
    """The target gave these slots for a request of this length."""

    request: str
    slots: "NDArray[np.int64]"
    length: int


class TraceRead(Struct, frozen=True):
    """A request read these values, from slots that should hold its fingerprints."""

    request: str
    slots: "NDArray[np.int64]"
    values: "NDArray[np.int64]"
    fingerprints: "NDArray[np.int64]"


# Observations: what a target shows of itself when it is asked. `after` names the moment.


class CountersSeen(Struct, frozen=True):
    """Each pool's counters. It is cleared only if a clear has just succeeded with nothing live."""

    pools: Mapping[str, Counters]
    after: str
    is_idle: bool = False
    is_cleared: bool = False


class TreeSeen(Struct, frozen=True):
    """The tree of stored blocks."""

    snapshot: Snapshot
    after: str
    is_cleared: bool = False


class EventsSeen(Struct, frozen=True):
    """The events since the last look, beside the blocks that the cache holds."""

    events: Sequence[Event]
    entries: Sequence[Entry]
    sequences: Sequence[Sequence[int]]  # The tokens of every request so far.
    is_complete: bool = True  # False while a fault keeps the cache's listener down.


class AuditSeen(Struct, frozen=True):
    """The flaws that the cache finds in its own structure."""

    flaws: Sequence[str]


class LinksSeen(Struct, frozen=True):
    """Each block's predecessor, beside the requests that are on the device."""

    links: Sequence[Link]
    readers: Sequence[Reader] = ()


class SizeSeen(Struct, frozen=True):
    """How many references a new instance keeps alive, and how many this one does, now idle."""

    when_new: int
    when_idle: int
    longest_request: int = 0


class GrowthSeen(Struct, frozen=True):
    """What an instance, now idle, has gained in the requests that came after it was warm."""

    requests: int
    references: int
    buffer_bytes: int
    longest_request: int = 0


class MappingSeen(Struct, frozen=True):
    """The slots of one group that the cache expects a step to write."""

    group: int
    batch: Sequence[Reader]
    slots: Sequence[int]


Source = Contract | Literal["trace"]

_FAILURES = frozenset({Hung, Raised, Stalled, Killed})
FACTS_OF: Mapping[Source, frozenset[type]] = {
    "tree": _FAILURES | {RootAdded, Attached, Matched, Pruned, Cleared, TreeSeen},
    "cache": _FAILURES
    | {Answered, Faulted, Located, Launched, Read}
    | {Admitted, Extended, Drafted, Refused, Forked, Moved, Finished, Committed, Released}
    | {LeftInFlight, Cleared, ClearRefused, Damaged, Probing, Probed, GrowthSeen}
    | {CountersSeen, TreeSeen, EventsSeen, AuditSeen, LinksSeen, SizeSeen, MappingSeen},
    "scheduler": _FAILURES
    | {Located, Launched, Read, Loaded, Copied, BlankStateRead, DraftWritten, DraftRead}
    | {CopyLaunched, Streamed, WentIdle, StillBusy, Faulted}
    | {Submitted, Scheduled, Preempted, Sampled, Aborted, ReportedEnded, Draining, DrainStep}
    | {Planned, Started, Fed, Delivered, Cleared, ClearRefused, LastClearRefused, Probed}
    | {CountersSeen, EventsSeen, AuditSeen, GrowthSeen},
    "trace": _FAILURES | {Located, TraceRefused, TraceLocated, TraceRead, CountersSeen},
}
"""The facts that each kind of run tells. They decide which checks apply to it."""

CAPABILITY_OF: Mapping[type, str] = {
    CountersSeen: "counters",
    EventsSeen: "events",
    AuditSeen: "audit",
    LinksSeen: "links",
    MappingSeen: "tensors",
}
"""The facts that only a target with an optional capability gives."""
