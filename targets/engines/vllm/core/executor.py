"""vLLM's in-process executor, over a worker that has the simulated device for a GPU."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.worker.gpu import kv_connector as runner_connector

from kvproof import Config
from kvproof.kit import INERT, Device, Swap, swapped
from kvproof.targets.engines.vllm.core.copy_engines import NativeCopyEngine, SimpleCopyEngine
from kvproof.targets.engines.vllm.core.layers import Layers, Pool
from kvproof.targets.engines.vllm.core.outside_store import OutsideStore
from kvproof.targets.engines.vllm.core.runner import SimulatedRunner

_MEMORY_BYTES = 2**40  # The config overrides the number of blocks.

# The runner stops polling after a second with no step, which would make a case depend on a clock.
runner_connector._POLL_ACTIVE_WINDOW_S = math.inf


def parts_of(connector: Any) -> list[Any]:
    """Return the connectors within a `MultiConnector`, or the one itself, or none."""
    return [] if connector is None else getattr(connector, "_connectors", [connector])


class SimulatedWorker:
    """Answers the executor's calls, by their names."""

    pool: Pool  # Once the engine has planned it.

    def __init__(self, config: Config, options: Mapping[str, Any], vllm_config: Any) -> None:
        layers = Layers(config, options)
        self.get_kv_cache_layer_configs = layers.get_kv_cache_layer_configs
        self.get_kv_cache_spec = layers.get_kv_cache_spec
        self.preemptions = 0
        self._config = config
        self._options = options
        self._vllm_config = vllm_config
        self._swaps: list[Swap] = []

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The many other calls concern the weights, the graphs and other ranks."""
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: None

    # Starting up.

    def determine_available_memory(self) -> int:
        return _MEMORY_BYTES

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def get_simple_cpu_offload_num_cpu_blocks(self) -> int:
        return self._config.host_blocks * len(self._config.groups) + 1

    def initialize_from_config(self, kv_cache_configs: list[Any]) -> None:
        (self._kv_cache_config,) = kv_cache_configs
        self.pool = Pool(self._config, self._options, self._kv_cache_config)

    def use_device(self, device: Device) -> None:
        """Build the runner, and the worker's half of the connector."""
        self._device = device
        connector = self._connector() if self._vllm_config.kv_transfer_config else None
        self._swaps.append((kv_transfer_state, "_KV_CONNECTOR_AGENT", connector))
        with swapped(self._swaps):
            steps_connector = self._steps_connector()
        self._runner = SimulatedRunner(
            self._vllm_config, self._kv_cache_config, self.pool, device, steps_connector
        )
        self._swaps += self._runner.swaps()

    def _steps_connector(self) -> Any:
        """Return the runner's wrapper of the connector. It takes more arguments after 0.35."""
        build = runner_connector.get_kv_connector
        if "kv_cache_config" in inspect.signature(build).parameters:
            return build(self._vllm_config, self._kv_cache_config, {}, None)
        return build(self._vllm_config, {})

    def _connector(self) -> Any:
        connector = KVConnectorFactory.create_connector(
            self._vllm_config, KVConnectorRole.WORKER, self._kv_cache_config
        )
        connector.register_kv_caches = INERT  # There are no tensors.
        for part in parts_of(connector):
            if isinstance(part, OutsideStore):
                part.attach(self.pool, self._device)
            elif hasattr(part, "connector_worker"):
                native = NativeCopyEngine(part.connector_worker, self.pool, self._device)
                self._swaps += native.swaps()
            else:
                simple = SimpleCopyEngine(part.worker_handler, self.pool, self._device)
                self._swaps += simple.swaps()
        return connector

    # Steps.

    def execute_model(self, scheduler_output: Any) -> Any:
        if preempted := scheduler_output.preempted_req_ids:
            self.preemptions += len(preempted)
            self._device.preempted(sorted(preempted))
        with swapped(self._swaps):
            return self._runner.execute_model(scheduler_output)

    def sample_tokens(self, grammar_output: None) -> Any:
        with swapped(self._swaps):
            output = self._runner.sample_tokens(grammar_output)
        output.end = self._device.record()
        return output

    def take_draft_token_ids(self) -> Any:
        return self._runner.take_draft_token_ids()

    # Pausing.

    def synchronize_device(self) -> None:
        self._device.synchronize()

    def reset_encoder_cache(self) -> None:
        self._runner.reset_encoder_cache()

    def sleep(self, level: int) -> None:
        self._device.discard()


class SimulatedExecutor(UniProcExecutor):  # type: ignore[misc]
    """It is given its worker, and starts no process group."""

    def __init__(self, worker: SimulatedWorker, vllm_config: Any) -> None:
        self.driver_worker = worker
        super().__init__(vllm_config)

    def _init_executor(self) -> None:
        pass

    def compile_or_warm_up_model(self) -> list[Any]:
        """Return how long each worker took to compile, which none did."""
        return []
