"""kvproof's own cache, with fingerprints going through its torch pools."""

import os
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec

from kvproof.reference.target import Rules, Target, UsageError
from kvproof.reference.vocabulary import Scope

OPTIONS = ("device",)

RULES = Rules(
    scope_fields=Scope._fields,
    extra_ids=True,
    media=True,
    priorities=True,
    token_max=2**32 - 1,
    block_sizes=(1, 2, 3, 4, 8, 16, 64, 256),
    layouts=(
        ("full",),
        ("window",),
        ("state",),
        ("full", "window"),
        ("window", "full"),
        ("full", "state"),
        ("window", "window"),
        ("window", "state"),
        ("full", "window", "window"),
        ("full", "window", "state"),
    ),
    sinks=True,
    lower_tiers=("host", "disk"),
    partial_reuse=True,
    takes_arrays=True,
    fault_points=("allocation", "attach", "copy", "disk", "listener"),
    abandons=True,
    clears_while_busy=True,
    exact=True,
    copies_inputs=True,
    keeps_windows=True,
    keeps_states=True,
    live_requests_max=sys.maxsize,
    context_length=sys.maxsize,
    preallocates=0,
    evicts_lru=True,
    eviction_surplus=0,
    offloads=True,
)


def missing() -> str | None:
    """Return what to tell the user if torch is not installed."""
    if find_spec("torch"):
        return None
    return (
        "builtin needs torch: install kvproof with its torch extra (pip install '.[torch]'),"
        " or try `kvproof check spec`"
    )


def _is_usable_gpu(device: str) -> bool:
    """Another process tries it. Even counting devices may start CUDA, and no fork survives that."""
    if device.partition(":")[0] != "cuda":
        return False
    trial = "import sys, torch; torch.empty(1, device=sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", trial, device], capture_output=True, check=False)
    return done.returncode == 0


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the implementation as a Cache and a Tree, with its pools on `--device`."""
    if reason := missing():
        raise UsageError(reason)
    import torch

    from kvproof.targets.builtin.tensors import BuiltinCache, LateCopyCache
    from kvproof.targets.builtin.tree import BuiltinTree

    device = options.get("device", "cpu")
    if device != "cpu" and not _is_usable_gpu(device):
        raise UsageError(f"--device {device}: torch {torch.__version__} sees no such device here")
    # OpenMP's threads do not survive a fork, and a worker would wait for them for ever.
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))
    cache = LateCopyCache if device == "cpu" else partial(BuiltinCache, device=device)
    return Target(
        cache=cache,
        tree=BuiltinTree,
        rules=RULES,
        versions={"torch": torch.__version__},
        sources=("kvproof.implementation",),
    )
