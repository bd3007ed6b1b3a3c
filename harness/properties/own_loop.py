"""What an engine with a loop of its own owes besides: every token, and rest when it is done."""

from dataclasses import dataclass

from kvproof.harness.cases.violation import Violation
from kvproof.harness.cases.wording import counted
from kvproof.harness.properties import facts
from kvproof.harness.properties.check import CaseContext, Check, hears
from kvproof.harness.properties.requests import Script
from kvproof.harness.properties.scheduling import is_too_large

_SLACK_TURNS = 20
_TURNS_PER_BLOCK = 6


@dataclass(slots=True)
class _Client:
    script: Script
    sampled: int = 0  # Tokens of its output that the engine has fetched from the device.
    received: int = 0
    may_end_early: bool = False  # Its load failed, or it is too long, or it was aborted.
    has_aborted: bool = False  # It may still be handed tokens, and is owed none.


class DeliversItsTokens(Check):
    """A client receives the tokens that were sampled for it: all of them, once, and in order."""

    name = "matches-spec"
    needs = (facts.Submitted, facts.Delivered, facts.Streamed, facts.WentIdle)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        self._clients: dict[str, _Client] = {}

    @hears(facts.Submitted)
    def _submitted(self, fact: facts.Submitted) -> None:
        script = fact.script
        if fact.forgoes_output:
            script = Script(script.prompt_length, script.symbols[: script.prompt_length])
        if fact.is_queued:
            may_end_early = is_too_large(self.context.room, fact)
            self._clients[fact.request] = _Client(script, may_end_early=may_end_early)

    @hears(facts.Aborted)
    def _aborted(self, fact: facts.Aborted) -> None:
        if client := self._clients.get(fact.request):
            client.may_end_early = client.has_aborted = True

    @hears(facts.ReportedEnded)
    def _ended(self, fact: facts.ReportedEnded) -> None:
        self._clients.pop(fact.request, None)

    @hears(facts.Loaded)
    def _loaded(self, fact: facts.Loaded) -> None:
        client = self._clients.get(fact.reader.name)
        if client and not fact.succeeded:
            client.may_end_early = True

    @hears(facts.Delivered)
    def _fetched(self, fact: facts.Delivered) -> None:
        client = self._clients.get(fact.reader.name)
        if client and fact.position is not None:
            script = client.script
            end = min(fact.position + 1, len(script.symbols))
            client.sampled = max(client.sampled, end - script.prompt_length)

    @hears(facts.Streamed)
    def _streamed(self, fact: facts.Streamed) -> None:
        client = self._clients.get(fact.request)
        if client is None:
            return
        script, tokens = client.script, list(fact.tokens)
        start = script.prompt_length + client.received
        end = start + len(tokens)
        if client.has_aborted and end > len(script.symbols):
            raise self._overrun(fact.request, client, len(tokens))
        if client.received + len(tokens) > client.sampled:
            message = f"{fact.request} is handed {tokens}, which is more than was sampled for it"
            raise Violation(self.name, "a token is delivered that was not sampled", message)
        if tokens != [script.token(position) for position in range(start, end)]:
            raise self._lost(fact.request, client, f"is handed {tokens} next")
        client.received += len(tokens)
        is_owed_more = client.received < client.sampled and not script.is_done(end - 1)
        if fact.is_last and is_owed_more and not client.may_end_early:
            raise self._lost(fact.request, client, "ends")

    @hears(facts.WentIdle)
    def _went_idle(self, fact: facts.WentIdle) -> None:
        for name, client in self._clients.items():
            if client.received < client.sampled and not client.has_aborted:
                raise self._lost(name, client, "never hears of the rest")

    def _overrun(self, request: str, client: _Client, count: int) -> Violation:
        wanted = len(client.script.symbols) - client.script.prompt_length
        handed = counted(client.received + count, "token")
        message = (
            f"{request} was aborted, and is handed {handed} in all,"
            f" but its output ends after {wanted}"
        )
        return Violation(self.name, "an aborted request is handed too many tokens", message)

    def _lost(self, request: str, client: _Client, then: str) -> Violation:
        message = (
            f"{request} has received {client.received} of the {counted(client.sampled, 'token')}"
            f" sampled for it, and {then}"
        )
        return Violation(self.name, "a sampled token is not delivered", message)


class GoesQuiet(Check):
    """With nothing to serve, an engine's loop soon stops to wait for input."""

    name = "progress"
    needs = (facts.StillBusy,)

    def __init__(self, context: CaseContext) -> None:
        super().__init__(context)
        # That is time to move every block to another tier, one by one, and to hear of each.
        self._turns_max = _SLACK_TURNS + _TURNS_PER_BLOCK * sum(context.config.capacities)

    @hears(facts.StillBusy)
    def _still_busy(self, fact: facts.StillBusy) -> None:
        if fact.turns > self._turns_max:
            message = (
                "no request is live and every copy ends at once,"
                f" but the engine is still busy after {fact.turns} turns of its loop"
            )
            raise Violation(self.name, "an idle engine never goes quiet", message)
