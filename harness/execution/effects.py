"""What can be launched on the simulated device, as data."""

from collections.abc import Sequence
from typing import NamedTuple

from kvproof.reference.device import Draft, Layers
from kvproof.reference.vocabulary import Copy, Work


class Compute(NamedTuple):
    """A step of the model. Steps are numbered from 1, in the order of their launch."""

    number: int
    work: Sequence[Work]


class Drafting(NamedTuple):
    """A run of a draft model, for the step before it."""

    group: int
    drafts: Sequence[Draft]


class Move(NamedTuple):
    """Copies that are made all at once. One whose source is `NO_SLOT` wipes its target."""

    what: str
    copies: Sequence[Copy]
    layers: Layers = "all"


class BlankRead(NamedTuple):
    """The read of the state that a request starts from, or of a slot that attention masks."""

    request: str
    group: int
    slot: int


class Chore(NamedTuple):
    """The wait until one of the engine's threads runs. It touches no memory."""

    what: str


class Fill(NamedTuple):
    """A load from an outside store."""

    work: Work


class Send(NamedTuple):
    """A read for an outside store."""

    work: Work


Effect = Compute | Drafting | Move | BlankRead | Chore | Fill | Send
