"""Install engines for a CPU: `python -m kvproof.targets.install vllm==0.35.0 sglang==1.0.1`.

The engines go in without their declared dependencies, which would bring gigabytes of CUDA.
An engine with no version is the newest that pip finds, with the newest tested release's recipe.
"""

import subprocess
import sys
from importlib.util import find_spec

from kvproof.targets.engines.sglang.tested import ENGINE as SGLANG
from kvproof.targets.engines.vllm.tested import ENGINE as VLLM

ENGINES = (VLLM, SGLANG)
_SHARED = (
    "numpy transformers==5.19.0 pydantic msgspec pyzmq psutil pybase64 aiohttp requests pillow"
)
_EXIT_USAGE = 2


def main(engines: list[str]) -> int:
    """Install the releases named as `engine==version` or `engine`, and return the exit code."""
    recipes = {
        engine.requirement(release): release.recipe
        for engine in ENGINES
        for release in engine.releases
    }
    newest = {engine.module: engine.releases[0].recipe for engine in ENGINES}
    recipes |= newest
    if not engines or any(name not in recipes for name in engines):
        print(f"kvproof: name one or more of: {', '.join(recipes)}", file=sys.stderr)
        return _EXIT_USAGE
    if not find_spec("torch"):
        print("kvproof: install torch first; its CPU build is enough", file=sys.stderr)
        return _EXIT_USAGE
    with_dependencies, bare = _SHARED.split(), list(engines)
    for name in engines:
        with_dependencies += recipes[name].with_dependencies.split()
        bare += recipes[name].bare.split()
    pip = [sys.executable, "-m", "pip", "install", "--no-warn-conflicts"]
    if failure := subprocess.call([*pip, *with_dependencies]):
        return failure
    if any(name in newest for name in engines):
        pip.append("--upgrade")  # Or pip would keep an older release that is already there.
    return subprocess.call([*pip, "--no-deps", *bare])


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
