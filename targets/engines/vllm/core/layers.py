"""The model's layers, one for each group. vLLM plans its own groups from them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import single_type_kv_cache_manager as managers

from kvproof import NO_SLOT, Config, Copy, Group
from kvproof.kit import GroupKind, Tier

PAGE_BYTES = 3 * 4096  # Whole pages of host memory, which every block size divides.
NULL_BLOCK = 0  # In a block table, it stands for a block that the request does not have.
_BYTES_PER_HEAD_ELEMENT = 4  # A key and a value, of 16 bits each.


def smallest_block(config: Config, options: Mapping[str, Any]) -> int:
    """A layer in FP8 has half the page, so vLLM doubles its blocks, to the config's size."""
    return config.block_size if options["fp8_group"] == "none" else config.block_size // 2


def checkpoint_alignment(options: Mapping[str, Any]) -> int | None:
    """A Mamba2 layer can keep a state at any position inside a step. Some others cannot at all."""
    return 1 if options["inner_checkpoints"] else None


class Layers:
    """Answers the engine's question for them, in the form that each release asks it."""

    def __init__(self, config: Config, options: Mapping[str, Any]) -> None:
        self._groups = {f"model.layers.{at}": group for at, group in enumerate(config.groups)}
        self._options = options
        self._size = smallest_block(config, options)
        self._checkpoint_alignment = checkpoint_alignment(options)

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        """From 0.35, a layer has a spec of its page and a config of its manager."""
        return {name: self._layer_config(group) for name, group in self._groups.items()}

    def get_kv_cache_spec(self) -> dict[str, Any]:
        """Up to 0.34, the class of its spec says both."""
        return {name: self._spec(group) for name, group in self._groups.items()}

    def _layer_config(self, group: Group) -> Any:
        if group.kind == "state":
            manager = managers.MambaManager.config(
                enable_prefix_caching=True,
                num_speculative_blocks=self._options["drafts"],
                num_prefill_checkpoint_blocks=1 if self._checkpoint_alignment else 0,
                prefill_checkpoint_alignment=self._checkpoint_alignment,
            )
            return specs.KVCacheLayerConfig(manager, specs.MambaSpec(**self._page(group)))
        manager = managers.FullAttentionManager.config()
        if group.kind == "window":
            manager = managers.SlidingWindowManager.config(sliding_window=group.window)
        return specs.KVCacheLayerConfig(manager, specs.AttentionSpec(**self._page(group)))

    def _spec(self, group: Group) -> Any:
        page = self._page(group)
        if group.kind == "state":
            drafts = self._options["drafts"]
            return specs.MambaSpec(**page, mamba_cache_mode="align", num_speculative_blocks=drafts)
        if group.kind == "window":
            return specs.SlidingWindowSpec(**page, sliding_window=group.window)
        return specs.FullAttentionSpec(**page)

    def _page(self, group: Group) -> dict[str, Any]:
        size = self._size
        if group.kind == "state":
            return {"block_size": size, "shapes": ((PAGE_BYTES // 2,),), "dtypes": (torch.half,)}
        return {
            "block_size": size,
            "num_kv_heads": 1,
            "head_size": PAGE_BYTES // (size * _BYTES_PER_HEAD_ELEMENT),
            "dtype": torch.uint8 if group.kind == self._options["fp8_group"] else torch.half,
        }


class Table(NamedTuple):
    """One of the config's groups, as vLLM has planned it."""

    kind: GroupKind
    place: int  # Among vLLM's groups, whose order may differ.
    block_size: int


class Pool:
    """Turns block ids into slots. Every block has the same width, and a small one leaves a gap."""

    def __init__(self, config: Config, options: Mapping[str, Any], kv_cache_config: Any) -> None:
        self.kv_cache_config = kv_cache_config
        self.width = config.block_size
        self.checkpoint_alignment = checkpoint_alignment(options)
        has_states = any(group.kind == "state" for group in config.groups)
        self.mixes_formats = has_states or options["fp8_group"] != "none"
        self.blocks: int = kv_cache_config.num_blocks
        planned = {}
        for index, group in enumerate(kv_cache_config.kv_cache_groups):
            size = getattr(group, "kv_cache_spec", group).block_size  # It moved in 0.35.
            planned.update(dict.fromkeys(group.layer_names, (index, size)))
        self.tables = [
            Table(group.kind, *planned[f"model.layers.{at}"])
            for at, group in enumerate(config.groups)
        ]

    def slots(self, table: Table, blocks: Sequence[int]) -> list[int]:
        """Return the slot of each position in these blocks of attention."""
        slots: list[int] = []
        for block in blocks:
            if block == NULL_BLOCK:
                slots += [NO_SLOT] * table.block_size
            else:
                slots += range(block * self.width, block * self.width + table.block_size)
        return slots

    def state_slot(self, blocks: Sequence[int], column: int) -> int:
        """Return the slot of the state in one column of a block table."""
        has_block = 0 <= column < len(blocks) and blocks[column] != NULL_BLOCK
        return blocks[column] * self.width if has_block else NO_SLOT

    def copy(
        self, source: int, target: int, source_tier: Tier = "device", target_tier: Tier = "device"
    ) -> Copy:
        """Return the copy of one whole block."""
        width = self.width
        return Copy(source * width, target * width, width, 0, source_tier, target_tier)
