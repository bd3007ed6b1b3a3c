"""Install engines for a CPU: `python -m kvproof.targets.install vllm==0.35.0 sglang==1.0.1`.

Most engines go in without their declared dependencies, which would bring gigabytes of CUDA.
An engine with no version is the newest that pip finds, with the newest tested release's recipe.
"""

import subprocess
import sys
from importlib.util import find_spec

from kvproof.targets.engines.lmdeploy.tested import ENGINE as LMDEPLOY
from kvproof.targets.engines.sglang.tested import ENGINE as SGLANG
from kvproof.targets.engines.tokenspeed.tested import ENGINE as TOKENSPEED
from kvproof.targets.engines.transformers.tested import ENGINE as TRANSFORMERS
from kvproof.targets.engines.vllm.tested import ENGINE as VLLM

ENGINES = (VLLM, SGLANG, TRANSFORMERS, LMDEPLOY, TOKENSPEED)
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
    newest = {engine.distribution: engine.releases[0].recipe for engine in ENGINES}
    recipes |= newest
    if not engines or any(name not in recipes for name in engines):
        print(f"kvproof: name one or more of: {', '.join(recipes)}", file=sys.stderr)
        return _EXIT_USAGE
    if any(recipes[name].needs_torch for name in engines) and not find_spec("torch"):
        print("kvproof: install torch first; its CPU build is enough", file=sys.stderr)
        return _EXIT_USAGE
    light = [name for name in engines if recipes[name].is_light]
    heavy = [name for name in engines if name not in light]
    pip = [sys.executable, "-m", "pip", "install", "--no-warn-conflicts"]
    # Or pip would keep an older release that is already there.
    upgrade = ["--upgrade"] if any(name in newest for name in engines) else []
    with_dependencies, bare = _SHARED.split(), list(heavy)
    for name in heavy:
        with_dependencies += recipes[name].with_dependencies.split()
        bare += recipes[name].bare.split()
    commands = [[*pip, *with_dependencies], [*pip, *upgrade, "--no-deps", *bare]] if heavy else []
    if light:
        commands.append([*pip, *upgrade, *light])
    for command in commands:
        if failure := subprocess.call(command):
            return failure
    return 0


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
