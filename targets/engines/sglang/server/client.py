"""The front end's part: what it refuses, the messages that it sends, and its sessions."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from sglang.srt.managers import io_struct as messages
from sglang.srt.sampling.sampling_params import SamplingParams

from kvproof import STOP_TOKEN, Prompt, Scope
from kvproof.kit import Output
from kvproof.targets.engines.sglang.server.models import VOCABULARY
from kvproof.targets.engines.sglang.server.names import id_of, name_of


@dataclass
class _Session:
    """One that SGLang keeps the history of, so that a turn sends only its new tokens."""

    name: str
    scope: Scope
    history: list[int] = field(default_factory=list)  # As of the last turn that was not aborted.
    last_turn: str | None = None


class Client:
    """A request flagged `session` goes on in an idle session whose history it extends, if any."""

    def __init__(self, session_kind: str) -> None:
        self._session_kind = session_kind
        self._open: list[_Session] = []
        self._turns: dict[str, tuple[_Session, list[int]]] = {}  # Live ones, with their tokens.
        self._sessions_opened = 0

    def messages_for(
        self, request: str, prompt: Prompt, max_tokens: int, flags: Sequence[str], **more: Any
    ) -> Iterator[Any]:
        """Yield the message that starts a request, after any that it needs first."""
        tokens = list(prompt.tokens)
        if "session" in flags and self._session_kind != "none":
            session = self._idle_session_for(prompt)
            if session is None:
                self._sessions_opened += 1
                session = _Session(str(self._sessions_opened), prompt.scope)
                self._open.append(session)
                yield self._opening(session)
            self._turns[id_of(request)] = session, list(tokens)
            if self._session_kind == "radix":  # It only marks what the session has used.
                more["session_id"] = session.name
            else:
                tokens = tokens[len(session.history) :]
                more["session_params"] = self._parameters(session, flags)
        yield messages.TokenizedGenerateReqInput(
            rid=id_of(request),
            input_text=None,
            input_ids=array("q", tokens),
            input_embeds=None,
            mm_inputs=None,
            token_type_ids=None,
            sampling_params=_sampling(max_tokens, flags),
            return_logprob="logprobs" in flags or "prompt_logprobs" in flags,
            logprob_start_len=len(prompt.tokens) // 2 if "prompt_logprobs" in flags else -1,
            top_logprobs_num=0,
            token_ids_logprob=None,
            stream=True,
            lora_id=prompt.scope.lora,
            extra_key=prompt.scope.extra_key,
            cache_salt=prompt.scope.salt,
            priority=prompt.priority,
            routing_key=str(prompt.tokens[0]) if "routing_key" in flags else None,
            **more,
        )

    def closings(self) -> list[Any]:
        """Return the messages that close every session."""
        sessions, self._open = self._open, []
        return [messages.CloseSessionReqInput(session_id=each.name) for each in sessions]

    def outputs_in(self, message: Any) -> Iterator[Output]:
        """Yield what a message from the scheduler hands to each request."""
        if isinstance(message, messages.AbortReq):
            yield self._heard(message.rid, [], message.finished_reason or {"type": "abort"})
        elif isinstance(message, messages.BatchTokenIDOutput):
            spans = pairwise(message.output_ids_offsets)
            rows = zip(message.rids, spans, message.finished_reasons, strict=True)
            for request_id, (start, end), reason in rows:
                yield self._heard(request_id, list(message.output_ids_flat[start:end]), reason)

    def _heard(self, request_id: str, tokens: list[int], reason: Any) -> Output:
        is_abort = bool(reason) and reason["type"] == "abort"
        if request_id in self._turns:
            session, so_far = self._turns[request_id]
            so_far += tokens
            if reason:
                del self._turns[request_id]
            if reason and not is_abort:
                session.history, session.last_turn = so_far, request_id
        error = (reason.get("message") or "Aborted") if is_abort else ""
        return Output(name_of(request_id), tokens, bool(reason), error)

    def _idle_session_for(self, prompt: Prompt) -> _Session | None:
        busy = {session.name for session, _ in self._turns.values()}
        for session in self._open:
            known = len(session.history)
            goes_on = 0 < known < len(prompt.tokens) and prompt.tokens[:known] == session.history
            if goes_on and session.scope == prompt.scope and session.name not in busy:
                return session
        return None

    def _opening(self, session: _Session) -> Any:
        return messages.OpenSessionReqInput(
            capacity_of_str_len=0,
            session_id=session.name,
            streaming=self._session_kind == "streaming",
        )

    def _parameters(self, session: _Session, flags: Sequence[str]) -> Any:
        if self._session_kind == "streaming":
            return messages.SessionParams(id=session.name, share_history="shared_history" in flags)
        return messages.SessionParams(id=session.name, rid=session.last_turn)


def _sampling(max_tokens: int, flags: Sequence[str]) -> Any:
    sampling = SamplingParams(
        max_new_tokens=max_tokens,
        temperature=0,
        stop_token_ids=[STOP_TOKEN],
        ignore_eos="ignore_eos" in flags,
    )
    sampling.normalize(None)
    sampling.verify(VOCABULARY)
    return sampling
