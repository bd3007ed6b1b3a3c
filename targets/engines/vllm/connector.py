"""The scheduler's half of a KV connector. The harness is the half that moves KV."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    SupportsHMA,
)


class OutsideStore(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    """Offers whole blocks of a prompt, once for each request, and loads them asynchronously."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self.offers: dict[str, int] = {}
        self.started: list[tuple[str, int, int, Any]] = []
        self._block_size = vllm_config.cache_config.block_size
        self._ends: dict[str, int] = {}

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        offered = min(self.offers.get(request.request_id, 0), request.num_tokens - 1)
        end = self._ends[request.request_id] = offered - offered % self._block_size
        return max(end - num_computed_tokens, 0), end > num_computed_tokens

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        if num_external_tokens:
            name = request.request_id
            del self.offers[name]
            self.started.append(
                (
                    name,
                    self._ends[name] - num_external_tokens,
                    self._ends[name],
                    blocks.get_block_ids(),
                )
            )

    def build_connector_meta(self, scheduler_output: Any) -> Any:
        return KVConnectorMetadata()

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        return False, None

    def _on_the_worker(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("only a worker calls this")

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = _on_the_worker
