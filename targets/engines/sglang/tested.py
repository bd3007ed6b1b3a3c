"""The releases of SGLang that kvproof is tested with."""

from kvproof.targets.engines.releases import Engine, Recipe, Release
from kvproof.targets.engines.sglang.server.options import DRAWN

RELEASE_1_0 = Release(
    version="1.0.1",
    recipe=Recipe(
        with_dependencies=(
            "meteorjson openai partial_json_parser jsonschema sentencepiece blake3 gguf dill einops"
        )
    ),
    adapter="kvproof.targets.engines.sglang.cache",
    layouts=(("full",), ("full", "window"), ("full", "state"), ("full", "window", "state")),
    contracts={"cache": {}, "scheduler": DRAWN},
)

ENGINE = Engine("SGLang", "sglang", (RELEASE_1_0,))
