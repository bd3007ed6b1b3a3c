"""A KV connector for a store outside the engine, such as a prefill server and its decode server.

Like NIXL's, its transfers are on no CUDA stream, and so wait for no step.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.v1.request import RequestStatus

from kvproof import NO_SLOT, Work
from kvproof.kit import Device, Ticket
from kvproof.targets.engines.vllm.core.layers import Pool

_COMPLETED = (RequestStatus.FINISHED_STOPPED, RequestStatus.FINISHED_LENGTH_CAPPED)


class _Transfer(NamedTuple):
    request: str
    start: int
    end: int
    blocks: list[list[int]]  # The request's, by vLLM's groups.


@dataclass
class _Orders(base.KVConnectorMetadata):  # type: ignore[misc]
    loads: list[_Transfer]
    sends: list[_Transfer]


class OutsideStore(base.KVConnectorBase_V1, base.SupportsHMA):  # type: ignore[misc]
    """A consumer loads what was offered for a request, once. A producer sends each prompt."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        transfer = vllm_config.kv_transfer_config
        self.is_consumer: bool = transfer.is_kv_consumer
        self._is_producer: bool = transfer.is_kv_producer
        self._loads_whole_blocks: bool = transfer.kv_connector_extra_config["whole_blocks"]
        # The scheduler's half.
        self.offers: dict[str, int] = {}  # How many of each request's tokens the store holds.
        self._ends: dict[str, int] = {}  # Where each request's load would end.
        self._orders = _Orders([], [])
        # The worker's half.
        self._loads: dict[str, tuple[Ticket, Work]] = {}
        self._sends: dict[str, Ticket] = {}
        self._invalid_blocks: set[int] = set()

    def attach(self, pool: Pool, device: Device) -> None:
        """Give either half what only exists once the engine has started."""
        self._pool = pool
        self._device = device

    @property
    def supports_divergent_local_hybrid_hits(self) -> bool:
        """If so, attention may hit further than the states do, since a load brings its state."""
        return bool(self._kv_transfer_config.kv_connector_extra_config["divergent_hits"])

    @classmethod
    def supports_lookahead_block_hashes(cls, *_: object) -> bool:
        """It goes by positions, and never by hashes."""
        return True

    # The scheduler's half.

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        """Return how many tokens the store adds to the local hit, and whether they come late."""
        end = min(self.offers.get(request.request_id, 0), request.num_tokens)
        # A state cannot be taken back by a token, so with Mamba the last is never loaded.
        if self._loads_whole_blocks or self._kv_cache_config.has_mamba_layers:
            end = min(end, request.num_tokens - 1)
        if self._loads_whole_blocks:
            end -= end % self._pool.width
        if end <= num_computed_tokens:
            return 0, False
        self._ends[request.request_id] = end
        return end - num_computed_tokens, True

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        """Order the load that now has blocks. The offer is then used up."""
        name = request.request_id
        if num_external_tokens:
            del self.offers[name]
            end = self._ends.pop(name)
            ids = list(map(list, blocks.get_block_ids()))
            self._orders.loads.append(_Transfer(name, end - num_external_tokens, end, ids))

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        """Say whether the request's blocks must be kept, to be sent."""
        name = request.request_id
        self.offers.pop(name, None)
        self._ends.pop(name, None)
        has_its_prompt = request.num_computed_tokens >= request.num_prompt_tokens
        if not (self._is_producer and request.status in _COMPLETED and has_its_prompt):
            return False, None
        ids = list(map(list, block_ids))
        self._orders.sends.append(_Transfer(name, 0, request.num_prompt_tokens, ids))
        return True, None

    def build_connector_meta(self, scheduler_output: Any) -> _Orders:
        """Hand the worker what has been ordered since the last step."""
        orders, self._orders = self._orders, _Orders([], [])
        return orders

    # The worker's half.

    def start_load_kv(self, *_: object, **__: object) -> None:
        """Start the step's transfers."""
        orders = self._get_connector_metadata()
        for load in orders.loads:
            work = self._work(load, with_states=True)
            self._loads[load.request] = self._device.load(work), work
        for send in orders.sends:
            # Past the prompt, a request's running state is no longer the prompt's.
            self._sends[send.request] = self._device.send(self._work(send, with_states=False))

    def get_transfer_results(self, finished_req_ids: object) -> Any:
        """A failure is reported for its blocks if there is one group, or else for the request."""
        sent = {name for name, ticket in self._sends.items() if ticket.is_done()}
        loaded = {name for name, (ticket, _) in self._loads.items() if ticket.is_done()}
        failed = set()
        for name in sent:
            del self._sends[name]
        for name in loaded:
            ticket, work = self._loads.pop(name)
            if ticket.has_failed and len(work.slots) > 1:
                failed.add(name)
            elif ticket.has_failed:
                filled = work.slots[0][work.start :][: work.count]
                self._invalid_blocks |= {at // self._pool.width for at in filled if at != NO_SLOT}
        return base.KVConnectorTransferResults(
            finished_sending=sent, finished_recving=loaded, failed_recving=failed
        )

    def get_block_ids_with_load_errors(self) -> set[int]:
        """Return those of the loads that have failed since the last call."""
        blocks, self._invalid_blocks = self._invalid_blocks, set()
        return blocks

    def _work(self, transfer: _Transfer, *, with_states: bool) -> Work:
        request, start, end, blocks = transfer
        slots = []
        for table in self._pool.tables:
            if table.kind != "state":
                slots.append(self._pool.slots(table, blocks[table.place]))
                continue
            slots.append([NO_SLOT] * end)
            if with_states:
                column = (end - 1) // table.block_size
                slots[-1][-1] = self._pool.state_slot(blocks[table.place], column)
        return Work(request, start, end - start, slots, samples=False)

    def _do_nothing(self, *_: object, **__: object) -> None:
        pass

    wait_for_layer_load = save_kv_layer = wait_for_save = _do_nothing
