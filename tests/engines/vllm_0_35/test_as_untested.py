"""vLLM 0.35.0 under a later version's number, with and without a moved interface."""

import pytest

from kvproof.reference.target import UsageError
from kvproof.targets.engines import releases
from kvproof.targets.engines.origin import Origin
from kvproof.testing import load_target

MANAGER = "vllm.v1.core.kv_cache_manager.KVCacheManager"


@pytest.fixture(autouse=True)
def later_version(monkeypatch):
    monkeypatch.setattr(releases, "origin_of", lambda module: Origin("0.35.1rc1.dev12+gabc"))


def test_a_search_passes_with_a_notice(search):
    result = search("vllm", ops=2000)
    assert result.findings == []
    assert "0.35.1rc1.dev12+gabc is untested, so kvproof used its adapter for 0.35.0" in "".join(
        result.notices
    )


@pytest.mark.parametrize(
    "name",
    [
        f"{MANAGER}.take_new_block_ids",
        f"{MANAGER}.take_events",
        "vllm.distributed.kv_events.BlockRemoved.group_idx",
        "vllm.v1.core.kv_cache_utils.get_group_id",
        "vllm.v1.core.single_type_kv_cache_manager.MambaManager",
    ],
)
def test_a_missing_name_is_named(monkeypatch, name):
    load_target("vllm")  # vLLM's own imports may need the name.
    monkeypatch.delattr(name)
    with pytest.raises(UsageError, match=f"no attribute '{name.rpartition('.')[2]}'"):
        load_target("vllm")


def test_a_renamed_field_that_the_adapter_only_sets_is_named(monkeypatch):
    from vllm.v1.request import Request

    original = Request.__init__

    def without_the_field(request, **arguments):
        original(request, **arguments)
        del request.shared_prefix_boundary

    monkeypatch.setattr(Request, "__init__", without_the_field)
    with pytest.raises(UsageError, match="no attribute 'shared_prefix_boundary'"):
        load_target("vllm")


def test_the_engine_core_is_checked_with_a_notice(search):
    result = search("vllm-scheduler", ops=100)
    assert result.ops >= 100
    assert "is untested, so kvproof used its adapter for 0.35.0" in "".join(result.notices)


@pytest.mark.parametrize(
    "name",
    [
        "vllm.v1.engine.core.EngineCore.post_step",
        "vllm.v1.worker.gpu.model_runner.copy_kv_cache_blocks_inplace",
        "vllm.distributed.kv_transfer.kv_connector.v1.offloading.worker.resolve_device_pointers",
        "kvproof.targets.engines.vllm.core.copy_engines.NativeCopyEngine.wait",
    ],
)
def test_a_missing_name_of_the_engine_core_is_named(monkeypatch, name):
    load_target("vllm-scheduler")
    monkeypatch.delattr(name)
    with pytest.raises(UsageError, match=f"no attribute '{name.rpartition('.')[2]}'"):
        load_target("vllm-scheduler")
