"""Install engines for a CPU: `python -m kvproof.targets.install vllm==0.35.0 sglang==1.0.1`.

The engines go in without their declared dependencies, which would bring gigabytes of CUDA.
"""

import subprocess
import sys
from importlib.util import find_spec

_SHARED = (
    "numpy transformers==5.19.0 pydantic msgspec pyzmq psutil pybase64 aiohttp requests pillow"
)
_VLLM = "cachetools cbor2 cloudpickle uvloop py-cpuinfo prometheus_client llguidance einops"
_VLLM_BARE = "xgrammar==0.2.9 apache-tvm-ffi==0.1.11 openai-harmony compressed-tensors loguru"
_SGLANG = "meteorjson openai partial_json_parser jsonschema sentencepiece blake3 gguf dill einops"

# What to install with its dependencies, and what without.
RECIPES = {
    "vllm==0.35.0": (_VLLM, _VLLM_BARE),
    "vllm==0.16.0": (f"{_VLLM} {_SGLANG} mistral_common fastapi diskcache", _VLLM_BARE),
    "sglang==1.0.1": (_SGLANG, ""),
}


def main(engines: list[str]) -> int:
    if not engines or not set(engines) <= RECIPES.keys():
        print(f"kvproof: name one or more of: {', '.join(RECIPES)}", file=sys.stderr)
        return 2
    if not find_spec("torch"):
        print("kvproof: install torch first; its CPU build is enough", file=sys.stderr)
        return 2
    whole = " ".join([_SHARED, *(RECIPES[engine][0] for engine in engines)]).split()
    bare = " ".join([*engines, *(RECIPES[engine][1] for engine in engines)]).split()
    pip = [sys.executable, "-m", "pip", "install", "--no-warn-conflicts"]
    return subprocess.call([*pip, *whole]) or subprocess.call([*pip, "--no-deps", *bare])


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
