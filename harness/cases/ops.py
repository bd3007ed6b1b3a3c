"""Ops as frozen data. They name requests and token paths, never blocks, so any target can run them.

The field names and tags here are the case file's format.
"""

from typing import Literal

from msgspec import Struct

from kvproof.harness.cases.prompts import (
    Count,
    Positive,
    PromptData,
    ScopeData,
    Token,
    Tokens,
)


class BaseOp(Struct, frozen=True, omit_defaults=True, tag_field="op"):
    pass


class AddRoot(BaseOp, frozen=True, tag="add_or_get_existing"):
    """Publish a root, and stop there, as an interrupted caller would."""

    scope: ScopeData = ScopeData()


class Attach(BaseOp, frozen=True, tag="attach"):
    prompt: PromptData


class Match(BaseOp, frozen=True, tag="match"):
    prompt: PromptData
    partial: bool = False


class Remove(BaseOp, frozen=True, tag="remove"):
    prompt: PromptData


class Admit(BaseOp, frozen=True, tag="admit"):
    """Admit a request and run the step, unless it is `batched` with the ops that follow."""

    request: str
    prompt: PromptData
    budget: Positive | None = None
    batched: bool = False


class Extend(BaseOp, frozen=True, tag="extend"):
    """Run one step for each token. While the prompt is unfinished, a step takes its next chunk."""

    request: str
    tokens: Tokens
    budget: Positive | None = None
    batched: bool = False


class Speculate(BaseOp, frozen=True, tag="speculate"):
    request: str
    token: Token
    drafts: Tokens
    accepted: Count = 0
    batched: bool = False


class Step(BaseOp, frozen=True, tag="step"):
    pass


class Release(BaseOp, frozen=True, tag="release"):
    request: str


class Preempt(BaseOp, frozen=True, tag="preempt"):
    """Release a request, and admit it again with all that it has generated."""

    request: str


class Fork(BaseOp, frozen=True, tag="fork"):
    request: str
    child: str


class Suspend(BaseOp, frozen=True, tag="suspend"):
    request: str


class Resume(BaseOp, frozen=True, tag="resume"):
    request: str


class Clear(BaseOp, frozen=True, tag="clear"):
    new_weights: bool = False
    preempt: bool = False  # For a scheduler.


class Shutdown(BaseOp, frozen=True, tag="shutdown"):
    pass


class Fault(BaseOp, frozen=True, tag="fault"):
    """Make a fault point fail once it has been passed `after` more times."""

    point: str
    after: Count = 0
    lasting: bool = False


class Deliver(BaseOp, frozen=True, tag="deliver"):
    index: Count = 0


class Damage(BaseOp, frozen=True, tag="damage"):
    how: Literal["corrupt", "truncate"] = "corrupt"


class Submit(BaseOp, frozen=True, tag="submit"):
    """Queue a request that will generate `output`, and then the stop token if it `stops`."""

    request: str
    prompt: PromptData
    output: Tokens = (1,)
    stops: bool = False
    external: Count = 0  # Tokens that an outside store holds.


class Schedule(BaseOp, frozen=True, tag="schedule"):
    """Run steps of the scheduler's choosing. With `in_flight`, an abort can overtake the last."""

    steps: Positive = 1
    accepted: Count = 0
    in_flight: bool = False


class Abort(BaseOp, frozen=True, tag="abort"):
    request: str


class Load(BaseOp, frozen=True, tag="load"):
    """End the load of a request's KV from the outside store."""

    request: str
    fails: bool = False


class Repeat(BaseOp, frozen=True, tag="repeat"):
    """Build something large from a short pattern. The contents are compared once, at the end.

    `deep` repeats the pattern in one path, a block at a time. `long` does so in one call.
    `wide` makes that many paths, which differ in their first token.
    """

    shape: Literal["deep", "wide", "long"]
    times: Positive
    tokens: Tokens

    def __post_init__(self) -> None:
        if self.times * len(self.tokens) > 10_000_000:
            raise ValueError("a repeat may build at most 10,000,000 tokens")

    def prompts(self) -> list[PromptData]:
        if self.shape == "wide":
            return [PromptData((1000 + i, *self.tokens)) for i in range(self.times)]
        return [PromptData(self.tokens * self.times)]


Op = (
    AddRoot
    | Attach
    | Match
    | Remove
    | Admit
    | Extend
    | Speculate
    | Step
    | Release
    | Preempt
    | Fork
    | Suspend
    | Resume
    | Clear
    | Shutdown
    | Fault
    | Deliver
    | Damage
    | Submit
    | Schedule
    | Abort
    | Load
    | Repeat
)


def name_of(op: BaseOp | type[BaseOp]) -> str:
    return str(op.__struct_config__.tag)
