"""The spec of the radix tree: per scope, a set of paths and all their prefixes."""

from kvproof.reference.vocabulary import Branches, Config, Prompt, Scope, Snapshot, Symbols


def shared_length(left: Symbols, right: Symbols) -> int:
    """Return how many leading symbols two paths have in common."""
    for position, (one, other) in enumerate(zip(left, right, strict=False)):
        if one != other:
            return position
    return min(len(left), len(right))


def blocks_of(path: Symbols, block_size: int) -> list[Symbols]:
    """Cut a path into blocks. The last may be short."""
    return [path[start : start + block_size] for start in range(0, len(path), block_size)]


class SpecTree:
    """The definition of the Tree contract."""

    def __init__(self, config: Config) -> None:
        self.block_size = config.block_size
        self.paths: dict[Scope, set[Symbols]] = {}

    def add_or_get_existing(self, scope: Scope) -> object:
        return self.paths.setdefault(scope, set())

    def attach(self, root: object, prompt: Prompt) -> None:
        self.paths[prompt.scope].add(prompt.symbols())

    def match(self, prompt: Prompt, partial: bool) -> int:  # noqa: FBT001
        wanted = prompt.symbols()
        paths = self.paths.get(prompt.scope, ())
        longest = max((shared_length(path, wanted) for path in paths), default=0)
        return longest if partial else longest - longest % self.block_size

    def remove(self, prompt: Prompt) -> None:
        gone = prompt.symbols()
        last_block_start = (len(gone) - 1) // self.block_size * self.block_size
        parent = gone[:last_block_start]
        paths = set()
        for path in self.paths[prompt.scope]:
            # A path is cut back if it runs through the block, or if the block covers its end.
            agrees = path[: len(gone)] == gone[: len(path)]
            paths.add(parent if agrees and len(path) > len(parent) else path)
        self.paths[prompt.scope] = paths - {()}
        if not self.paths[prompt.scope]:
            del self.paths[prompt.scope]

    def clear(self) -> None:
        self.paths = {}

    def snapshot(self) -> Snapshot:
        snapshot: Snapshot = {scope: {} for scope in self.paths}
        for scope, paths in self.paths.items():
            for path in sorted(paths, key=len, reverse=True):
                branches = snapshot[scope]
                for block in blocks_of(path, self.block_size):
                    if not self._is_covered(block, branches):
                        branches = branches.setdefault(block, {})
        return snapshot

    def _is_covered(self, block: Symbols, siblings: Branches) -> bool:
        """Say whether a block is short, and only the start of one that is already there."""
        is_short = len(block) < self.block_size
        return is_short and any(sibling[: len(block)] == block for sibling in siblings)
