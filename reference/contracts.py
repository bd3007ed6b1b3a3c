"""What a target must offer, and what it may offer."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from kvproof.reference.device import Device, Output
from kvproof.reference.vocabulary import (
    Copy,
    Counters,
    Entry,
    Event,
    Link,
    Plan,
    Prompt,
    Scope,
    Snapshot,
)


@runtime_checkable
class Tree(Protocol):
    """A radix tree of token blocks, with one root per scope."""

    def add_or_get_existing(self, scope: Scope) -> object:
        """Publish the scope's root and return it. The caller may never attach to it."""

    def attach(self, root: object, prompt: Prompt) -> None:
        """Add those of the prompt's blocks that are missing under `root`."""

    def match(self, prompt: Prompt, partial: bool) -> int:  # noqa: FBT001
        """Return how many leading tokens are stored: in whole blocks, unless `partial`."""

    def remove(self, prompt: Prompt) -> None:
        """Remove the prompt's last block and all below it. A root goes with its last child."""

    def clear(self) -> None:
        """Remove every root and block."""

    def snapshot(self) -> Snapshot:
        """Return every root, childless ones too, and every block."""


@runtime_checkable
class Cache(Protocol):
    """A paged prefix cache. A step is `begin_step`, admits and extends, the model, commits."""

    def begin_step(self) -> None:
        """Start scheduling a step."""

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        """Reuse a prefix and give slots to the next `budget` tokens, or to all if fewer are left.

        Return the number of tokens reused, or None to refuse and keep nothing.
        """

    def extend(self, request: str, tokens: Sequence[int]) -> bool:
        """Give slots to the next tokens: more of the prompt, or generated ones.

        Return False to refuse. A refused request offers the same token when it next extends.
        """

    def slots(self, request: str, group: int) -> Sequence[int]:
        """Return the slot of each position so far, or `NO_SLOT`. Entries past those are ignored.

        In a state group, a position's slot holds the state after that position. A step reads
        the one before its first position, and writes each that is listed for its own positions.
        """

    def commit(self, request: str) -> None:
        """Note that the step has computed every position that has a slot."""

    def release(self, request: str) -> None:
        """End the request."""

    def clear(self) -> bool:
        """Forget everything reusable. Return False to refuse, which only a busy cache may do."""


@runtime_checkable
class Scheduler(Protocol):
    """An engine's own scheduler, over its own cache. The harness is only the model."""

    def submit(self, request: str, prompt: Prompt, max_tokens: int) -> bool:
        """Queue a request, or return False if it could never fit.

        One that is queued must end. If it cannot fit, it may end at any time.
        """

    def schedule(self) -> Plan:
        """Plan the next step, which may have no work."""

    def complete(self, sampled: Mapping[str, Sequence[int]]) -> Iterable[str]:
        """Take the tokens from the oldest step in flight, and return the requests that ended.

        `sampled` has each request of that step, with an empty list if its work does not sample.
        """

    def abort(self, request: str) -> None:
        """Optional. End a request. This alone may be called while any step is in flight."""

    def clear(self, preempt: bool) -> bool:  # noqa: FBT001
        """Optional. Forget all that is reusable, first preempting all if asked. False refuses."""


# Optional capabilities. The harness looks for their methods on the target.


@runtime_checkable
class Forks(Protocol):
    """A cache that can branch a request, as parallel sampling and beam search do."""

    def fork(self, request: str, child: str) -> bool:
        """Start `child` with all that `request` has committed. Return False to refuse."""


@runtime_checkable
class Speculates(Protocol):
    """A cache that holds draft tokens for one step, and can take the rejected ones back."""

    def speculate(self, request: str, drafts: Sequence[int]) -> bool:
        """After `extend`, give slots to draft tokens too. Return False to refuse."""

    def truncate(self, request: str, length: int) -> None:
        """Between the model and `commit`, drop the drafts from position `length` on."""


@runtime_checkable
class Overlaps(Protocol):
    """A cache in which a step can be planned while earlier ones are still in flight.

    `commit` then ends only a request's oldest step, and `release` may come at any time. Steps and
    copies take effect in the order of their launch. No step of a request follows one with drafts.
    """

    def launch(self, request: str) -> None:
        """Note that the request's step is on the device. Later slots belong to its next."""

    def extend_unsampled(self, request: str) -> bool:
        """Like `extend`, for the one token that a step in flight is going to sample."""

    def fill(self, request: str, token: int) -> None:
        """Give the oldest such token. This comes before the commit of the step that computes it."""


@runtime_checkable
class Suspends(Protocol):
    """A cache that can swap a live request out to a lower tier, and in again."""

    def suspend(self, request: str) -> bool:
        """Move a request that is not in the step off the device. Return False to refuse."""

    def resume(self, request: str) -> bool:
        """Bring it back, or return False to refuse. Raise `OSError` if its disk was damaged."""


@runtime_checkable
class Copies(Protocol):
    """A cache that moves KV between slots or tiers, and leaves the moving to its worker."""

    def take_copies(self) -> Iterable[Copy]:
        """Return the copies ordered since the last call, for the step to apply in order."""


@runtime_checkable
class Counts(Protocol):
    """A target that counts its blocks by state, so that a leak shows in the call that made it."""

    def counters(self) -> Mapping[str, Counters]:
        """Return the counters of each pool, under any names."""


@runtime_checkable
class Audits(Protocol):
    """A target with a consistency check of its own. Each flaw is a `no-leak` finding."""

    def audit(self) -> Iterable[str]:
        """Describe each flaw that the cache finds in its own structure."""


@runtime_checkable
class Links(Protocol):
    """A cache whose blocks refer to their predecessors, and so can keep dead ones alive."""

    def links(self) -> Iterable[Link]:
        """List the device blocks. Asked only when there is one group, of full attention."""


@runtime_checkable
class Snapshots(Protocol):
    """A cache that can show all that it holds, for comparison with the spec."""

    def snapshot(self) -> Snapshot:
        """Return the tree of reusable blocks."""


@runtime_checkable
class Announces(Protocol):
    """A cache that tells a router which blocks it gains and loses."""

    def take_events(self) -> Iterable[Event]:
        """Return the events since the last call. Asked only when `Config.events` is set."""

    def entries(self) -> Iterable[Entry]:
        """List every reusable block, once for each copy of it."""


@runtime_checkable
class Fails(Protocol):
    """A target with named points at which the harness can inject a fault."""

    def set_failpoint(self, failpoint: Callable[[str], None]) -> None:
        """From now on, call `failpoint(name)` at each of `Rules.fault_points`. It may raise.

        Only calls that can refuse, and `commit`, may let the fault through.
        """


@runtime_checkable
class HoldsTensors(Protocol):
    """A cache with storage of its own, which then holds the fingerprints."""

    def slot_mapping(self, requests: Sequence[str], group: int) -> Sequence[int]:
        """Get ready for a step of these requests, and return the slots that it writes."""

    def write(self, group: int, slots: Sequence[int], values: Sequence[int]) -> None:
        """Store one 64-bit integer in each slot. Slots start at 0."""

    def read(self, group: int, slots: Sequence[int]) -> Sequence[int]:
        """Return the integer in each slot."""


@runtime_checkable
class DelaysCopies(Protocol):
    """A cache whose copies stay in flight until they are awaited, or the harness ends them."""

    def deliver(self, index: int) -> bool:
        """Complete one of the copies in flight, counting round. Return False if there is none."""


@runtime_checkable
class HasDisk(Protocol):
    """A cache with a disk tier, which must notice when its files are damaged."""

    def disk_files(self) -> Collection[int]:
        """Return descriptors of the disk tier's open files, for the harness to damage."""


@runtime_checkable
class Loads(Protocol):
    """A scheduler that fetches KV from an outside store, by loads that may be late or fail."""

    def offer(self, request: str, tokens: int) -> None:
        """Before `submit`, say that an outside store holds this many of the request's tokens."""

    def finish_load(self, request: str, succeeded: bool) -> None:  # noqa: FBT001
        """Report the end of a load that a plan began."""


@runtime_checkable
class Reports(Protocol):
    """A target that counts events of its own, such as hits on a lower tier."""

    def statistics(self) -> Mapping[str, int]:
        """Return running totals of what only the target can see, to count as reached."""


@runtime_checkable
class ShutsDown(Protocol):
    """A cache that can be closed while requests are still live."""

    def shutdown(self) -> None:
        """Release everything. No call follows, but for `counters` under `Rules.exact`."""


CAPABILITIES: Mapping[str, type] = {
    "fork": Forks,
    "speculate": Speculates,
    "overlap": Overlaps,
    "suspend": Suspends,
    "copies": Copies,
    "counters": Counts,
    "audit": Audits,
    "links": Links,
    "snapshot": Snapshots,
    "events": Announces,
    "faults": Fails,
    "tensors": HoldsTensors,
    "deliver": DelaysCopies,
    "disk": HasDisk,
    "loads": Loads,
    "statistics": Reports,
    "shutdown": ShutsDown,
}


# What only a scheduler may offer.


@runtime_checkable
class Aborts(Protocol):
    """A scheduler whose requests can be ended from outside."""

    def abort(self, request: str) -> None:
        """As `Scheduler.abort`."""


@runtime_checkable
class Clears(Protocol):
    """A scheduler that can empty its cache."""

    def clear(self, preempt: bool) -> bool:  # noqa: FBT001
        """As `Scheduler.clear`."""


@runtime_checkable
class Samples(Protocol):
    """A scheduler that generates several answers to one prompt."""

    def submit_samples(self, requests: Sequence[str], prompt: Prompt, max_tokens: int) -> bool:
        """Like `submit`, with a name for each answer. From then on, each is a request of its own.

        Any of them may compute the prompt for all. They are aborted together.
        """


SCHEDULER_CAPABILITIES: Mapping[str, type] = {"abort": Aborts, "clear": Clears, "samples": Samples}


# An engine that runs its own loop on the simulated device.


@runtime_checkable
class Turns(Protocol):
    """A scheduler that has these in place of `schedule` and `complete`."""

    def use_device(self, device: Device) -> None:
        """Take the device to launch everything on. This is the first call."""

    def turn(self, aborts: Sequence[str]) -> Iterable[Output]:
        """Make one pass of the engine's loop, and return what it handed to its clients.

        The aborts arrive while its step is running. They count from the end of the pass.
        """

    def is_busy(self) -> bool:
        """Say whether the loop would go on turning, rather than wait for input."""


@runtime_checkable
class Offers(Protocol):
    """Like `Loads`. The end of a load shows in its ticket."""

    def offer(self, request: str, tokens: int) -> None:
        """Before `submit`, say that an outside store holds this many of the request's tokens."""


@runtime_checkable
class ClearsDevice(Protocol):
    """An engine that can forget what is on the device, and keep its host tier."""

    def clear_device(self, preempt: bool) -> bool:  # noqa: FBT001
        """Like `clear`, for the device alone."""


@runtime_checkable
class Pauses(Protocol):
    """An engine that can stop starting work, as it does for an update of its weights."""

    def pause(self, keeps_requests: bool) -> None:  # noqa: FBT001
        """Schedule nothing more. Abort every request, unless asked to keep them."""

    def unpause(self) -> None:
        """Go on scheduling."""


@runtime_checkable
class Sleeps(Protocol):
    """An engine that can give the device's memory back for a while."""

    def sleep(self, keeps_requests: bool, keeps_host: bool) -> bool:  # noqa: FBT001
        """Pause, clear, lose the device's memory, wake and unpause. Return False if it refuses.

        Even a refusal ends the pause, and aborts the requests that were not to be kept.
        """


@runtime_checkable
class TakesFlags(Protocol):
    """An engine whose requests have settings of their own."""

    def flag(self, request: str, flags: Sequence[str]) -> None:
        """Before `submit`, say which of `Rules.request_flags` the request has."""


@runtime_checkable
class HasSessions(Protocol):
    """An engine that keeps something for a conversation, until its client says that it is over."""

    def close_sessions(self) -> None:
        """Close every session. One whose request is live closes once that has ended."""


LOOP_CAPABILITIES: Mapping[str, type] = {
    "loop": Turns,
    "deliver": Turns,  # The copies in flight are on the harness's own device.
    "loads": Offers,
    "clear_device": ClearsDevice,
    "pause": Pauses,
    "sleep": Sleeps,
    "flags": TakesFlags,
    "sessions": HasSessions,
    "faults": Fails,  # The engine must absorb each one.
}
"""They are looked for only on a scheduler that has the first."""

ALL_CAPABILITIES: Mapping[str, type] = {
    **LOOP_CAPABILITIES,
    **SCHEDULER_CAPABILITIES,
    **CAPABILITIES,  # Where a name has two protocols, this is the usual one.
}
