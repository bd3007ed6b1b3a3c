"""The device that an engine's own loop runs on: streams of work that takes effect late."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from kvproof.reference.vocabulary import Copy, Work

COMPUTE = "compute"
"""The stream that runs the model."""

Layers = Literal["all", "target", "draft"]
"""Whose part of a block a copy moves, in an engine that keeps a draft model's KV apart."""


class Ticket(Protocol):
    """Stands for something that was launched, as a CUDA event does."""

    has_failed: bool  # Only a load can fail.

    tokens: Mapping[str, list[int]]
    """What a step samples. Later steps may depend on it, but the host must `fetch` it."""

    def is_done(self) -> bool:
        """Say whether it has ended, without waiting."""

    def wait(self) -> None:
        """Return once it has ended."""


class Draft(NamedTuple):
    """One request's part in a run of a draft model, which follows the step that it drafts for."""

    request: str
    slots: Sequence[int]
    lookahead: int = 0  # Positions past the accepted ones that it writes guesses to.
    inputs: Sequence[int] = ()  # The ids that it is fed: for each position, the next one's.
    is_keyed: bool = True  # Or a hit, by design, ends in the KV of another request's next token.


class Output(NamedTuple):
    """What an engine hands to a request's client."""

    request: str
    tokens: Sequence[int]
    is_last: bool = False
    error: str = ""  # Why the engine gave the request up, in its own words.


class Device(Protocol):
    """A stream runs in order. Nothing orders two streams but `after`, `hold` and the host's waits.

    Each `what` is a few words for findings, such as "a store".
    """

    def step(self, work: Sequence[Work]) -> Ticket:
        """Launch the model on the compute stream. Each `Work` needs its `start`."""

    def draft(self, group: int, drafts: Sequence[Draft]) -> Ticket:
        """Launch a draft model whose KV lies beside a group's, and depends on the next token."""

    def fetch(self, step: Ticket) -> Mapping[str, list[int]]:
        """Wait for a step, and hand its tokens to the host."""

    def copy(
        self,
        what: str,
        copies: Sequence[Copy],
        stream: str = COMPUTE,
        after: Sequence[Ticket] = (),
        layers: Layers = "all",
    ) -> Ticket:
        """Launch copies that are made all at once, so that none reads what another writes."""

    def zero(self, slots: Sequence[range], group: int = 0) -> Ticket:
        """Launch the wiping of runs of slots, on the compute stream."""

    def read_blank(self, request: str, group: int, slot: int) -> Ticket:
        """Launch the read of the state that a request starts from, which must have been wiped.

        In a group of attention it is a slot that a kernel reads and masks. Bytes of another
        group's format may be NaN there, which no mask hides.
        """

    def load(self, work: Work) -> Ticket:
        """Start to fill a request's positions from an outside store, on no stream.

        If the work `samples`, the next token comes too, and is fetched as a step's is.
        """

    def send(self, work: Work) -> Ticket:
        """Start to read a request's positions for an outside store, on no stream."""

    def chore(self, what: str) -> Ticket:
        """Ask when one of the engine's threads gets to its next job. The adapter then runs that."""

    def record(self, stream: str = COMPUTE) -> Ticket:
        """Return a ticket for all that has been launched on a stream so far."""

    def hold(self, stream: str, until: Sequence[Ticket]) -> None:
        """Make what is launched on a stream from now on wait for these. The host does not wait."""

    def synchronize(self) -> None:
        """Wait for every stream."""

    def discard(self) -> None:
        """Wait for every stream, and then lose all that the device holds."""

    def preempted(self, requests: Sequence[str]) -> None:
        """Hear that the engine has taken these requests' blocks away."""
