"""Flaws where windows and recurrent states meet full attention."""

from kvproof.reference.vocabulary import Config, Prompt
from kvproof.targets.plain.cache import PlainCache, Request, Table
from kvproof.targets.plain.pool import Block
from kvproof.targets.plain.tree import Node
from kvproof.targets.planted.catalogue import breaks


@breaks("right-kv")
class WindowHole(PlainCache):
    """Shortening a hit moves the window onto a freed block."""

    def look_up(self, request: Request) -> list[Node]:
        if not self.groups[-1].window:
            return super().look_up(request)
        path = self.servable(self.tree.walk(request.scope, request.symbols))
        return path[: (len(request.symbols) - 1) // self.size]


@breaks("right-kv")
class GroupsAskedOnce(PlainCache):
    """After one group shortens a hit, those before it are not asked again."""

    def servable(self, path: list[Node]) -> list[Node]:
        for group in range(1, len(self.groups)):
            while path and not self._has_all_needed(path, group):
                path = path[:-1]
        return path

    def _has_all_needed(self, path: list[Node], group: int) -> bool:
        depths = self.needed(group, len(path) * self.size)
        return all(group in path[depth].values for depth in depths)


@breaks("no-leak")
class WindowDoubleFree(PlainCache):
    """A block that slid out of the window is freed again."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.slid: dict[Request, list[Block]] = {}

    def slide(self, request: Request, group: int) -> None:
        before = dict(request.tables[group]) if self.groups[group].window else {}
        super().slide(request, group)
        after = request.tables[group]
        self.slid[request] = [block for index, block in before.items() if index not in after]

    def release(self, request: str) -> None:
        again = self.slid.pop(self.requests[request], [])
        super().release(request)
        self.pool.free += again


@breaks("admits")
class WindowHeld(PlainCache):
    """Blocks behind the window stay held."""

    def slide(self, request: Request, group: int) -> None:
        if not self.groups[group].window:
            super().slide(request, group)


@breaks("reuses")
class HitCollapses(PlainCache):
    """Reconciling groups shortens the hit in every round."""

    def look_up(self, request: Request) -> list[Node]:
        path = super().look_up(request)
        for _ in self.groups[1:]:
            path = self.servable(path[:-1])  # The last token is held back once more.
        return path


@breaks("sole-writer")
class GroupEvictsHit(PlainCache):
    """One group allocates before another has pinned its hit."""

    def take(self, request: Request, found: list[Table], end: int) -> None:
        for group, table in enumerate(found):
            request.tables[group] = {
                index: self.pool.acquire(block) for index, block in table.items()
            }
            self.reserve(request, group, end)
        request.reserved = end


@breaks("right-kv")
class StateSameStep(PlainCache):
    """A state is shared in the step that computes it."""

    def admit(self, request: str, prompt: Prompt, budget: int) -> int | None:
        hit = super().admit(request, prompt, budget)
        if hit is not None and self.groups[-1].kind == "state":
            self.publish(self.requests[request], self.requests[request].reserved)
        return hit

    def release(self, request: str) -> None:
        """Withdraw what was never computed, so that this is the only flaw."""
        live = self.requests[request]
        for table in live.tables[1:]:
            for length, block in table.items():
                if length > live.computed and block.node and block.readers == 1:
                    self.unpublish(block.node, block.group)
                    self.pool.free.remove(block)
        super().release(request)


@breaks("right-kv")
class StateKeepsDrafts(PlainCache):
    """A snapshot has absorbed rejected drafts."""

    def truncate(self, request: str, length: int) -> None:
        live = self.requests[request]
        states = live.tables[-1]
        edge = length - length % self.size  # Of the last whole block, where a snapshot is kept.
        if self.groups[-1].kind == "state" and live.computed < edge < length < live.reserved:
            states[edge], states[live.reserved] = states[live.reserved], states[edge]
        super().truncate(request, length)


@breaks("no-crash", "reuses")
class CommitEvictsSelf(PlainCache):
    """Making room for a snapshot prunes the committer's own chain."""

    def publish(self, request: Request, length: int) -> None:
        takes_snapshot = self.groups[-1].kind == "state" and length // self.size > len(request.path)
        victim = next((block for block in self.pool.cached if block.group != 0), None)
        if takes_snapshot and not self.pool.free and victim and (node := victim.node):
            self.evict(victim)
            if not node.children and node in request.path:  # It has no state, so it looks useless.
                self.tree.remove_subtree(node)
        super().publish(request, length)
