"""vLLM's real cache manager and scheduler. Each release's differences are in one small file."""

import importlib
import logging
from importlib.metadata import version
from typing import Any

from kvproof.targets.engines.releases import Engine

ENGINE = Engine("vLLM", "vllm", ("0.35.0", "0.16.0"))


def installed_release() -> tuple[str, Any]:
    """Return the version, and the module for the newest tested release that is not newer."""
    number = version("vllm")
    is_old = tuple(part.zfill(4) for part in number.split(".")[:2]) < ("0000", "0035")
    release = importlib.import_module(f"{__name__}.release_0_{16 if is_old else 35}")
    logging.getLogger("vllm").setLevel(logging.CRITICAL)  # It warns of every refusal.
    return number, release
