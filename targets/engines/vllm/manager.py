"""vLLM's `KVCacheManager` under the Cache contract, called as its scheduler calls it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from vllm.v1.request import RequestStatus

from kvproof import Cleared, Config, Counters, Entry, Prompt, Removed, Stored
from kvproof.targets.engines.vllm import ManagerAdapter, translate

_MAX_MODEL_LEN = 2**24  # Longer than any request, so that it never cuts one short.


@dataclass
class _Live:
    """One of vLLM's requests, and what its scheduler would remember of the step."""

    request: Any
    end: int  # How many positions have a slot.
    drafts: Sequence[int] = ()


class VllmCache:
    """A Cache that also speculates, counts its blocks and announces events."""

    def __init__(self, adapter: ManagerAdapter, config: Config) -> None:
        self.manager = adapter.build_manager(config, _MAX_MODEL_LEN)
        self._adapter = adapter
        self._config = config
        self._live: dict[str, _Live] = {}

    def begin_step(self) -> None:
        self._adapter.begin_step(self.manager)

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        size, arguments = self._config.block_size, self._adapter.REQUEST_ARGUMENTS
        new = translate.make_request(request, prompt, size, _MAX_MODEL_LEN, **arguments)
        blocks, hit = self._adapter.look_up(self.manager, new)
        count = min(budget, new.num_tokens - hit)
        granted = self.manager.allocate_slots(
            new, num_new_tokens=count, num_new_computed_tokens=hit, new_computed_blocks=blocks
        )
        if granted is None:
            self._give_up(new)
            return None
        translate.update(new, status=RequestStatus.RUNNING, num_computed_tokens=hit)
        self._live[request] = _Live(new, hit + count)
        return int(hit)

    def extend(self, request: str, tokens: Sequence[int]) -> bool:
        live = self._live[request]
        already_known = live.request.num_tokens - live.end
        if generated := list(tokens[already_known:]):
            live.request.append_output_token_ids(generated)
        return self._allocate(live, len(tokens))

    def speculate(self, request: str, drafts: Sequence[int]) -> bool:
        # Drafts over a state need the model runner's own copies, which are not modelled.
        if any(group.kind == "state" for group in self._config.groups):
            return False
        live = self._live[request]
        live.drafts = drafts
        return self._allocate(live, len(drafts))

    def truncate(self, request: str, length: int) -> None:
        live = self._live[request]
        accepted = live.drafts[: length - live.request.num_tokens]
        live.request.append_output_token_ids(list(accepted))
        live.end = length

    def slots(self, request: str, group: int) -> Sequence[int]:
        live, config = self._live[request], self._config
        blocks = self.manager.get_block_ids(request)[group]
        start = live.request.num_computed_tokens
        return translate.slots_of(blocks, config.groups[group], config.block_size, start, live.end)

    def commit(self, request: str) -> None:
        live = self._live[request]
        live.request.num_computed_tokens = live.end
        self.manager.cache_blocks(live.request, live.end)

    def release(self, request: str) -> None:
        ended = self._live.pop(request).request
        is_prefilled = ended.num_computed_tokens >= ended.num_prompt_tokens
        ended.status = (
            RequestStatus.FINISHED_STOPPED if is_prefilled else RequestStatus.FINISHED_ABORTED
        )
        self.manager.free(ended)

    def clear(self) -> bool:
        return bool(self.manager.reset_prefix_cache())

    def counters(self) -> dict[str, Counters]:
        return translate.counters_of(self.manager.block_pool)

    def take_events(self) -> list[Stored | Removed | Cleared]:
        return [each for event in self.manager.take_events() for each in translate.events_of(event)]

    def entries(self) -> Iterable[Entry]:
        with_groups = self._adapter.EVENTS_NAME_GROUPS
        return translate.entries_of(self.manager.block_pool, with_groups=with_groups)

    def _give_up(self, refused: Any) -> None:
        """Abort a waiting request, as vLLM's scheduler does. Blocks that it kept show as a leak."""
        if not any(self.manager.get_block_ids(refused.request_id)):
            refused.status = RequestStatus.FINISHED_ABORTED
            self.manager.free(refused)

    def _allocate(self, live: _Live, count: int) -> bool:
        """Ask for `count` more slots. vLLM is told of all the step's tokens, each time."""
        in_step = live.end + count - live.request.num_computed_tokens
        if self.manager.allocate_slots(live.request, num_new_tokens=in_step) is None:
            return False
        live.end += count
        return True
