"""What can be seen of a target after one op, as plain data for the report to draw."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class BlockView:
    """One block of a pool. Its `state` is a class of `report.css`."""

    number: int
    state: str
    readers: list[str]
    slots: list[tuple[int, str, str]]  # Each slot's number, its token, and all that it stands for.


@dataclass(frozen=True)
class RequestView:
    """Where one live request keeps its KV, in one group."""

    name: str
    group: int
    slots: list[tuple[str, int]]  # Each position's token and slot.


@dataclass
class View:
    """The tree, the pools and the live requests. It `is_cut` if some were too large to show."""

    tree_title: str = "Tree"
    tree: list[tuple[int, str]] = field(default_factory=list)  # Depth and label, parents first.
    pools: dict[str, list[BlockView]] = field(default_factory=dict)
    requests: list[RequestView] = field(default_factory=list)
    is_cut: bool = False
