"""The scheduler's half of a KV connector. The harness is the half that moves KV."""

from typing import Any, NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    SupportsHMA,
)


class Load(NamedTuple):
    """Positions of a request that vLLM has given blocks to, for the store to fill."""

    request: str
    start: int
    end: int
    blocks: Any  # The request's block ids, by group.


class OutsideStore(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    """Offers whole blocks of a prompt, once for each request, and loads them asynchronously."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self.offers: dict[str, int] = {}  # How many of each request's tokens the store holds.
        self.started: list[Load] = []  # Not yet handed to the harness.
        self._block_size = vllm_config.cache_config.block_size
        self._ends: dict[str, int] = {}  # Where each request's load would end.

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        """Return how many tokens the store adds to the local hit, and whether they come late."""
        offered = min(self.offers.get(request.request_id, 0), request.num_tokens - 1)
        end = offered - offered % self._block_size
        self._ends[request.request_id] = end
        to_load = max(end - num_computed_tokens, 0)
        is_async = to_load > 0
        return to_load, is_async

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        """Start the load that now has blocks. The offer is then used up."""
        if num_external_tokens:
            name = request.request_id
            del self.offers[name]
            end = self._ends[name]
            self.started.append(Load(name, end - num_external_tokens, end, blocks.get_block_ids()))

    def build_connector_meta(self, scheduler_output: Any) -> Any:
        """Tell the worker nothing: the harness learns of loads from `started`."""
        return KVConnectorMetadata()

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        """Let the blocks be freed at once, since nothing is ever saved."""
        return False, None

    def _on_the_worker(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("only a worker calls this")

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = _on_the_worker
