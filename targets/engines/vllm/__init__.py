"""vLLM's real cache manager and engine core.

`tested.py` has a record of each release. The record names a small module, `release_*.py`, which
holds the calls that differ from one release to the next. What several releases share is in
`group_specs.py` and `manager_calls.py`. The engine core is in `core/`, and serves 0.34 and 0.35.
"""

from collections.abc import Mapping
from typing import Any, Protocol

from kvproof import Config


class ManagerAdapter(Protocol):
    """What a release's module defines to serve the Cache contract."""

    REQUEST_ARGUMENTS: Mapping[str, object]  # What else its `Request` must be given.
    EVENTS_NAME_GROUPS: bool  # If not, every event is taken to be of group 0.

    def build_manager(self, config: Config, max_model_len: int) -> Any:
        """Return an empty `KVCacheManager`, with one pool for all the config's groups."""

    def begin_step(self, manager: Any) -> None:
        """Make the calls that the release's scheduler makes once in each step."""

    def look_up(self, manager: Any, request: Any) -> tuple[Any, int]:
        """Return the blocks of the request's hit, and its length in tokens."""
