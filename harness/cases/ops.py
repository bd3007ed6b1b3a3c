"""Ops as frozen data. They name requests and token paths, never blocks, so any target can run them.

The field names and tags here are the case file's format.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, ClassVar, Literal, get_args

from msgspec import Struct
from msgspec.structs import fields, replace

from kvproof.harness.cases.prompts import (
    DEFAULT_SCOPE,
    Count,
    Positive,
    PromptData,
    ScopeData,
    Token,
    Tokens,
)
from kvproof.harness.cases.smaller import prompt_changes, shorter_tokens, smaller_numbers
from kvproof.harness.cases.wording import describe_scope, describe_symbols, plural

_REPEAT_TOKENS_MAX = 10_000_000
_FIRST_BRANCH_TOKEN = 1000


class Needs(Struct, frozen=True, kw_only=True):
    """What a target must offer to run one op. `Profile.lacks` compares it with the target."""

    capability: str | None = None
    scheduler_method: str | None = None  # One that only a scheduler may lack.
    fault_point: str | None = None
    flags: tuple[str, ...] = ()
    chunked_prefill: bool = False
    scope: ScopeData = DEFAULT_SCOPE
    largest_token: int = 0
    extra_ids: bool = False
    media: bool = False
    stored_length: int = 0  # Of a path that a tree stores, which may end in a short block.


class BaseOp(Struct, frozen=True, omit_defaults=True, tag_field="op"):
    """An op says what it needs, how it reads and how it shrinks. The defaults suit most."""

    capability: ClassVar[str | None] = None  # One that every op of the class needs.

    def needs(self) -> Needs:
        """Return what a target must offer to run it."""
        return Needs(capability=self.capability)

    def describe(self) -> str:
        """Say it in words, as a step of a finding."""
        request = self.subject()
        return name_of(self) if request is None else f"{name_of(self)} {request}".strip()

    def smaller(self: Any, block_size: int) -> Iterator["Op"]:
        """Yield copies in which one field is simpler."""
        for field in fields(self):
            value = getattr(self, field.name)
            options = [] if field.required else [field.default]
            for option in chain(options, self._simpler_values(field.name, value, block_size)):
                if option != value:
                    yield replace(self, **{field.name: option})

    def subject(self) -> str | None:
        """Return the name of the request that it acts on, if it has one."""
        return getattr(self, "request", None)

    def size(self) -> int:
        """Return how many tokens it brings, which a call's allowance of fuel grows with."""
        if prompt := getattr(self, "prompt", None):
            return len(prompt.tokens)
        return len(getattr(self, "tokens", ()))

    def _simpler_values(self, name: str, value: Any, block_size: int) -> Iterable[Any]:
        if isinstance(value, PromptData):
            return (change(value) for change in prompt_changes([value], block_size))
        if isinstance(value, tuple):
            return [*shorter_tokens(value), (1,) * len(value)]
        if type(value) is int:
            return smaller_numbers(value)
        return []


def _needs_of(prompt: PromptData, **more: Any) -> Needs:
    return Needs(
        scope=prompt.scope,
        largest_token=max(prompt.tokens),
        extra_ids=bool(prompt.extra_ids),
        media=bool(prompt.media),
        **more,
    )


def _describe_step(*, budget: int | None = None, batched: bool = False) -> str:
    ending = "leaving the step open" if batched else "and step"
    return f"{budget} tokens a step, {ending}" if budget else ending


# The Tree contract.


class AddRoot(BaseOp, frozen=True, tag="add_or_get_existing"):
    """Publish a root, and stop there, as an interrupted caller would."""

    scope: ScopeData = DEFAULT_SCOPE

    def needs(self) -> Needs:
        return Needs(scope=self.scope)

    def describe(self) -> str:
        scope = describe_scope(self.scope.build())
        return f"add_or_get_existing for {scope}, and stop before attaching"


class Attach(BaseOp, frozen=True, tag="attach"):
    """Publish the prompt's root, and store its blocks."""

    prompt: PromptData

    def needs(self) -> Needs:
        return _needs_of(self.prompt, stored_length=len(self.prompt.tokens))

    def describe(self) -> str:
        return f"attach {self.prompt.describe()}"


class Match(BaseOp, frozen=True, tag="match"):
    """Ask how much of the prompt is stored: in whole blocks, unless `partial`."""

    prompt: PromptData
    partial: bool = False

    def needs(self) -> Needs:
        return _needs_of(self.prompt)

    def describe(self) -> str:
        text = f"match {self.prompt.describe()}"
        return f"{text}, in part" if self.partial else text


class Remove(BaseOp, frozen=True, tag="remove"):
    """Remove the prompt's last block, and all below it."""

    prompt: PromptData

    def needs(self) -> Needs:
        return _needs_of(self.prompt)

    def describe(self) -> str:
        return f"remove {self.prompt.describe()}"


# The Cache contract.


class Admit(BaseOp, frozen=True, tag="admit"):
    """Admit a request and run the step, unless it is `batched` with the ops that follow."""

    request: str
    prompt: PromptData
    budget: Positive | None = None
    batched: bool = False

    def needs(self) -> Needs:
        return _needs_of(self.prompt, chunked_prefill=bool(self.budget))

    def describe(self) -> str:
        step = _describe_step(budget=self.budget, batched=self.batched)
        return f"admit {self.request}: {self.prompt.describe()}, {step}"


class Extend(BaseOp, frozen=True, tag="extend"):
    """Run one step for each token. While the prompt is unfinished, a step takes its next chunk."""

    request: str
    tokens: Tokens
    budget: Positive | None = None
    batched: bool = False

    def needs(self) -> Needs:
        return Needs(largest_token=max(self.tokens), chunked_prefill=bool(self.budget))

    def describe(self) -> str:
        step = _describe_step(budget=self.budget, batched=self.batched)
        return f"extend {self.request} by {describe_symbols(self.tokens)}, {step}"


class Speculate(BaseOp, frozen=True, tag="speculate"):
    """Run one step for a token and its drafts, of which the first `accepted` turn out right."""

    capability = "speculate"

    request: str
    token: Token
    drafts: Tokens
    accepted: Count = 0
    batched: bool = False

    def describe(self) -> str:
        return (
            f"extend {self.request} by [{self.token}] with drafts {describe_symbols(self.drafts)},"
            f" {self.accepted} to be accepted, {_describe_step(batched=self.batched)}"
        )

    def _simpler_values(self, name: str, value: Any, block_size: int) -> Iterable[Any]:
        return [1] if name == "token" else super()._simpler_values(name, value, block_size)


class Step(BaseOp, frozen=True, tag="step"):
    """Run the step that `batched` ops left open."""


class Launch(BaseOp, frozen=True, tag="launch"):
    """Like `step`, but leave it in flight. What its requests generate next is not yet sampled."""

    capability = "overlap"

    def describe(self) -> str:
        return "launch the step, and leave it in flight"


class Commit(BaseOp, frozen=True, tag="commit"):
    """End the oldest step in flight. A step that is not `launch`ed ends them all, before itself."""

    capability = "overlap"

    def describe(self) -> str:
        return "commit the oldest step in flight"


class Release(BaseOp, frozen=True, tag="release"):
    """End a request."""

    request: str


class Preempt(BaseOp, frozen=True, tag="preempt"):
    """Release a request, and admit it again with all that it has generated."""

    request: str

    def describe(self) -> str:
        return f"preempt {self.request}, admit it again, and step"


class Fork(BaseOp, frozen=True, tag="fork"):
    """Start `child` with all that a request has computed."""

    capability = "fork"

    request: str
    child: str

    def describe(self) -> str:
        return f"fork {self.request} into {self.child}"


class Suspend(BaseOp, frozen=True, tag="suspend"):
    """Move a request off the device."""

    capability = "suspend"

    request: str


class Resume(BaseOp, frozen=True, tag="resume"):
    """Bring a suspended request back."""

    capability = "suspend"

    request: str


class Shutdown(BaseOp, frozen=True, tag="shutdown"):
    """Shut the cache down, whatever is live. Every later op is skipped."""

    capability = "shutdown"


class Fault(BaseOp, frozen=True, tag="fault"):
    """Make a fault point fail once it has been passed `after` more times."""

    capability = "faults"

    point: str
    after: Count = 0
    lasting: bool = False

    def needs(self) -> Needs:
        return Needs(capability=self.capability, fault_point=self.point)

    def describe(self) -> str:
        when = "from" if self.lasting else "on"
        return f"make {self.point} fail {when} its use number {self.after + 1}"


class Deliver(BaseOp, frozen=True, tag="deliver"):
    """Complete one of the copies in flight."""

    capability = "deliver"

    index: Count = 0

    def describe(self) -> str:
        return f"complete copy {self.index} of those in flight"


class Damage(BaseOp, frozen=True, tag="damage"):
    """Change every byte of the disk tier's files, or cut them in half."""

    capability = "disk"

    how: Literal["corrupt", "truncate"] = "corrupt"

    def describe(self) -> str:
        return f"{self.how} the disk tier"


# The Scheduler contract.


class Submit(BaseOp, frozen=True, tag="submit"):
    """Queue a request that will generate `output`, and then the stop token if it `stops`.

    `samples` has the outputs of further answers to the same prompt. All share the first one's
    limit, so a longer one is cut and a shorter one stops.
    """

    request: str
    prompt: PromptData
    output: Tokens = (1,)
    stops: bool = False
    external: Count = 0  # Tokens that an outside store holds.
    flags: tuple[str, ...] = ()
    samples: tuple[Tokens, ...] = ()

    def names(self) -> list[str]:
        """Return the name of each of its answers: A, A#2, A#3 and so on."""
        return [self.request, *(f"{self.request}#{at + 2}" for at in range(len(self.samples)))]

    def needs(self) -> Needs:
        return _needs_of(
            self.prompt,
            capability="loads" if self.external else None,
            scheduler_method="samples" if self.samples else None,
            flags=self.flags,
        )

    def describe(self) -> str:
        text = f"submit {self.request}: {self.prompt.describe()}"
        text += f", to generate {describe_symbols(self.output)}"
        if self.stops:
            text += " and stop"
        for name, output in zip(self.names()[1:], self.samples, strict=True):
            text += f", and as {name} {describe_symbols(output)}"
        if self.external:
            text += f", with {self.external} tokens in the outside store"
        if self.flags:
            text += f", flagged {' and '.join(self.flags)}"
        return text

    def _simpler_values(self, name: str, value: Any, block_size: int) -> Iterable[Any]:
        if name == "flags":
            return [tuple(flag for flag in value if flag != dropped) for dropped in value]
        if name == "samples":
            return [value[1:], value[:-1], (self.output,) * len(value)]
        return super()._simpler_values(name, value, block_size)


class Schedule(BaseOp, frozen=True, tag="schedule"):
    """Run steps of the scheduler's choosing. With `in_flight`, an abort can overtake the last.

    On a device that `lags`, only what the engine waits for ends. Otherwise all does, each turn.
    """

    steps: Positive = 1
    accepted: Count = 0
    in_flight: bool = False
    lags: bool = False

    def needs(self) -> Needs:
        return Needs(capability="loop" if self.lags else None)

    def describe(self) -> str:
        text = f"run {plural(self.steps, 'step')}"
        if self.accepted:
            text += f", accepting up to {self.accepted} drafts"
        if self.lags:
            text += ", on a device that lags"
        if self.in_flight:
            text += ", the last still in flight"
        return text


class Abort(BaseOp, frozen=True, tag="abort"):
    """End a request from outside, as a client that hangs up does. All its samples end."""

    request: str

    def needs(self) -> Needs:
        return Needs(scheduler_method="abort")


class Load(BaseOp, frozen=True, tag="load"):
    """End the load of a request's KV from the outside store."""

    capability = "loads"

    request: str
    fails: bool = False

    def describe(self) -> str:
        return f"{'fail' if self.fails else 'finish'} the load of {self.request}"


class Pause(BaseOp, frozen=True, tag="pause"):
    """Stop the engine from scheduling. Its loop goes on turning."""

    capability = "pause"

    keeps_requests: bool = True

    def describe(self) -> str:
        return "pause" if self.keeps_requests else "abort all and pause"


class Unpause(BaseOp, frozen=True, tag="unpause"):
    """End a pause."""

    capability = "pause"


class Sleep(BaseOp, frozen=True, tag="sleep"):
    """Make the engine give up the device's memory, and wake it again. This ends any pause."""

    capability = "sleep"

    keeps_requests: bool = True
    keeps_host: bool = False
    new_weights: bool = False  # Unless the host tier is kept.

    def describe(self) -> str:
        text = "sleep and wake" if self.keeps_requests else "abort all, sleep and wake"
        return text + _describe_what_stays(self)


class Close(BaseOp, frozen=True, tag="close"):
    """End every conversation, so that the engine gives up what it keeps for them."""

    capability = "sessions"

    def describe(self) -> str:
        return "close every session"


def _describe_what_stays(op: "Sleep | Clear") -> str:
    if op.keeps_host:
        return ", keeping the host tier"
    return ", and load new weights" if op.new_weights else ""


# More than one contract.


class Clear(BaseOp, frozen=True, tag="clear"):
    """Forget everything reusable. With `new_weights`, all KV computed so far becomes wrong."""

    new_weights: bool = False
    preempt: bool = False  # For a scheduler.
    keeps_host: bool = False  # Then the weights stay too.

    def needs(self) -> Needs:
        capability = "clear_device" if self.keeps_host else None
        return Needs(capability=capability, scheduler_method="clear")

    def describe(self) -> str:
        text = "preempt all and clear" if self.preempt else "clear"
        return text + _describe_what_stays(self)


class Repeat(BaseOp, frozen=True, tag="repeat"):
    """Build something large from a short pattern. The contents are compared once, at the end.

    `deep` repeats the pattern in one path, a block at a time. `long` does so in one call.
    `wide` makes that many paths, which differ in their first token.
    """

    shape: Literal["deep", "wide", "long"]
    times: Positive
    tokens: Tokens

    def __post_init__(self) -> None:
        if self.size() > _REPEAT_TOKENS_MAX:
            raise ValueError(f"a repeat may build at most {_REPEAT_TOKENS_MAX:,} tokens")

    def prompts(self) -> list[PromptData]:
        """Return the paths that it builds."""
        if self.shape == "wide":
            first_tokens = range(_FIRST_BRANCH_TOKEN, _FIRST_BRANCH_TOKEN + self.times)
            return [PromptData((first, *self.tokens)) for first in first_tokens]
        return [PromptData(self.tokens * self.times)]

    def prompts_to_serve(self, block_size: int) -> list[PromptData]:
        """Return the paths with one more block each, so that a request can hit all of a path."""
        return [prompt.followed_by((self.tokens[0],) * block_size) for prompt in self.prompts()]

    def needs(self) -> Needs:
        return _needs_of(self.prompts()[-1])

    def describe(self) -> str:
        what = {
            "deep": f"a chain of {self.times:,} times",
            "long": f"a prompt of {self.times:,} times",
            "wide": f"{self.times:,} branches that end in",
        }
        return f"build {what[self.shape]} {describe_symbols(self.tokens)}"

    def size(self) -> int:
        return self.times * len(self.tokens)

    def _simpler_values(self, name: str, value: Any, block_size: int) -> Iterable[Any]:
        if name == "tokens":  # The pattern may get shorter, but keeps its tokens.
            return shorter_tokens(value)
        return super()._simpler_values(name, value, block_size)


Op = (
    AddRoot
    | Attach
    | Match
    | Remove
    | Admit
    | Extend
    | Speculate
    | Step
    | Launch
    | Commit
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
    | Pause
    | Unpause
    | Sleep
    | Close
    | Repeat
)
Kind = type[BaseOp]
KINDS: tuple[Kind, ...] = get_args(Op)


def name_of(op: BaseOp | Kind) -> str:
    """Return the name that an op has in a case file."""
    return str(op.__struct_config__.tag)
