"""The releases of vLLM that kvproof is tested with."""

from kvproof.kit import GroupKind
from kvproof.targets.engines.releases import Engine, Recipe, Release
from kvproof.targets.engines.vllm.core.options import drawn_options

_IMPORTED = (
    "cachetools cbor2 cloudpickle uvloop py-cpuinfo prometheus_client llguidance einops openai"
)
_IMPORTED_UP_TO_0_30 = f"{_IMPORTED} fastapi partial_json_parser"
_BARE = "xgrammar==0.2.9 apache-tvm-ffi==0.1.11 openai-harmony compressed-tensors loguru"
BLOCK_SIZES = (1, 2, 3, 4, 16, 64)
_RETENTION = ("default", "all")
_LAYOUTS: tuple[tuple[GroupKind, ...], ...] = (
    ("full",),
    ("window",),
    ("state",),
    ("full", "window"),
    ("full", "state"),
    ("full", "window", "window"),
    ("full", "window", "state"),
)

RELEASE_0_35 = Release(
    version="0.35.0",
    recipe=Recipe(with_dependencies=_IMPORTED, bare=_BARE),
    adapter="kvproof.targets.engines.vllm.release_0_35",
    layouts=_LAYOUTS,
    contracts={"cache": {"retention": _RETENTION}, "scheduler": drawn_options()},
)

RELEASE_0_34 = Release(
    version="0.34.0",
    recipe=Recipe(with_dependencies=_IMPORTED, bare=_BARE),
    adapter="kvproof.targets.engines.vllm.release_0_34",
    layouts=_LAYOUTS,
    contracts={
        "cache": {"retention": _RETENTION},
        "scheduler": drawn_options(without=("async_depth", "inner_checkpoints")),
    },
)

RELEASE_0_30 = Release(
    version="0.30.0",
    recipe=Recipe(with_dependencies=_IMPORTED_UP_TO_0_30, bare=_BARE),
    adapter="kvproof.targets.engines.vllm.release_0_30",
    layouts=_LAYOUTS,
    contracts={"cache": {"retention": _RETENTION}},
)

RELEASE_0_24 = Release(
    version="0.24.0",
    recipe=Recipe(with_dependencies=_IMPORTED_UP_TO_0_30, bare=_BARE),
    adapter="kvproof.targets.engines.vllm.release_0_24",
    layouts=_LAYOUTS,
    contracts={"cache": {}},
)

RELEASE_0_16 = Release(
    version="0.16.0",
    recipe=Recipe(
        with_dependencies=(
            f"{_IMPORTED_UP_TO_0_30} meteorjson jsonschema sentencepiece blake3 gguf dill"
            " mistral_common diskcache"
        ),
        bare=_BARE,
    ),
    adapter="kvproof.targets.engines.vllm.release_0_16",
    layouts=(("full",), ("window",), ("full", "window"), ("full", "state")),
    contracts={"cache": {}},
)

ENGINE = Engine(
    "vLLM", "vllm", (RELEASE_0_35, RELEASE_0_34, RELEASE_0_30, RELEASE_0_24, RELEASE_0_16)
)
