"""See which lines and branches of the target's code each case runs, with SlipCover's probes.

The target is already imported, so each of its functions is given a probed copy of its own code.
Only a searcher does this, in its own process. A failure is confirmed on the code as it was.
"""

import ast
import gc
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType

from kvproof.harness.cases.code_coverage import code_in
from kvproof.reference.target import UsageError

Point = int | tuple[int, int]
"""A line, or a branch from one line to another."""

Points = Mapping[str, set[Point]]
"""Points by the real path of their file."""

_REPORTS_EVERY_PASSING = -2  # By default, a probe of SlipCover's reports only its first.


@dataclass
class _Module:
    file: str
    namespace: dict[str, object]
    code: CodeType  # That which its functions now have is in here.


class Probes:
    """Probes the files that `is_wanted` accepts by their real path, as they come to be imported."""

    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        try:
            from slipcover import Slipcover
        except ImportError:
            raise UsageError("a guided search needs SlipCover, and Python 3.14 or older") from None
        self.ever: dict[str, set[Point]] = {}  # All that has run. Each probed file has an entry.
        self._is_wanted = is_wanted
        self._modules: list[_Module] = []
        self._names_seen: set[str] = set()
        self._slipcover = Slipcover(branch=True, d_miss_threshold=_REPORTS_EVERY_PASSING)
        self._probe_new_modules()

    def has_run(self, file: str, point: Point) -> bool:
        """Say whether a point has run since the last `take`."""
        return point in self._slipcover.newly_seen[file]

    def take(self) -> Points:
        """Return what has run since the last call."""
        points: Points = self._slipcover.newly_seen
        self._slipcover.newly_seen = defaultdict(set)
        if sys.version_info >= (3, 12):  # There a probe fires once, until it is armed again.
            sys.monitoring.restart_events()
        for file, ran in points.items():
            self.ever[file] |= ran
        if len(sys.modules) != len(self._names_seen):
            self._probe_new_modules()
        return points

    def retire(self, points: Points) -> None:
        """Say that these need no longer be reported, which spares the target their cost."""
        if sys.version_info < (3, 12):
            without = self._slipcover.deinstrument
            modules = [each for each in self._modules if each.file in points]
            _swap_code([(each, without(each.code, points[each.file])) for each in modules])

    def _probe_new_modules(self) -> None:
        loaded = dict(sys.modules)
        swaps = []
        for name in sorted(loaded.keys() - self._names_seen):
            file = _file_of(loaded[name])
            if file and self._is_wanted(file) and (swap := self._probed(loaded[name], file)):
                swaps.append(swap)
                self.ever.setdefault(file, set())
        self._names_seen = set(loaded)
        self._modules += [module for module, _ in swaps]
        _swap_code(swaps)

    def _probed(self, module: ModuleType, file: str) -> tuple[_Module, CodeType] | None:
        """Compile a module's source as it is, and with probes. Without its source, do neither."""
        from slipcover.branch import preinstrument

        try:
            tree = ast.parse(module.__loader__.get_source(module.__name__))  # type: ignore[union-attr]
        except (AttributeError, ImportError, SyntaxError, TypeError):
            return None
        plain = compile(tree, file, "exec", dont_inherit=True)
        with_branches = compile(preinstrument(tree), file, "exec", dont_inherit=True)
        return _Module(file, vars(module), plain), self._slipcover.instrument(with_branches)


def _file_of(module: object) -> str | None:
    # A lazy module would import more if it were asked for an attribute.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return os.path.realpath(file) if isinstance(file, str) and file.endswith(".py") else None


def _swap_code(swaps: list[tuple[_Module, CodeType]]) -> None:
    """Give each module's functions their new code. One that was rewritten or patched has none."""
    new_code: dict[int, dict[CodeType, CodeType]] = {}  # By the id of a module's namespace.
    for module, code in swaps:
        if code is not module.code:
            pairs = zip(code_in(module.code), code_in(code), strict=True)
            new_code[id(module.namespace)] = dict(pairs)
            module.code = code
    if not new_code:
        return
    for function in _all_functions():
        if by_old_code := new_code.get(id(function.__globals__)):
            function.__code__ = by_old_code.get(function.__code__, function.__code__)


def _all_functions() -> list[FunctionType]:
    """An engine may have frozen its heap, for speed, and the collector does not list that."""
    was_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()
    functions = [each for each in gc.get_objects() if type(each) is FunctionType]
    if was_frozen:
        gc.freeze()
    return functions
