"""Check a KV cache against a spec, or embed one that has been checked.

The names in `__all__` and in `kvproof.testing` are the public API. Every other module is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kvproof.reference.contracts import Cache, Scheduler, Tree
from kvproof.reference.target import Rules, Target
from kvproof.reference.vocabulary import (
    NO_SLOT,
    STOP_TOKEN,
    Cleared,
    Config,
    Copy,
    Counters,
    Entry,
    Group,
    Link,
    Marked,
    Media,
    Plan,
    Preview,
    Prompt,
    Removed,
    Scope,
    Stored,
    Work,
)

if TYPE_CHECKING:
    from kvproof.implementation.cache import KVCache as KVCache
    from kvproof.implementation.errors import CorruptBlockError, MisuseError
    from kvproof.implementation.huggingface import PagedModel as PagedModel
    from kvproof.implementation.manager import BlockManager
    from kvproof.implementation.pools import Layout as Layout

# The names that need torch are public too, but left out here so that `import *` works without it.
__all__ = [
    "NO_SLOT",
    "STOP_TOKEN",
    "BlockManager",
    "Cache",
    "Cleared",
    "Config",
    "Copy",
    "CorruptBlockError",
    "Counters",
    "Entry",
    "Group",
    "Link",
    "Marked",
    "Media",
    "MisuseError",
    "Plan",
    "Preview",
    "Prompt",
    "Removed",
    "Rules",
    "Scheduler",
    "Scope",
    "Stored",
    "Target",
    "Tree",
    "Work",
]

# Each name's module in `implementation`, which needs numpy and so is slow to import.
_IMPORTED_ON_USE = {
    "BlockManager": "manager",
    "CorruptBlockError": "errors",
    "MisuseError": "errors",
    "KVCache": "cache",
    "Layout": "pools",
    "PagedModel": "huggingface",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(f"module 'kvproof' has no attribute {name!r}")
        module = importlib.import_module(f"kvproof.implementation.{_IMPORTED_ON_USE[name]}")
        return getattr(module, name)
