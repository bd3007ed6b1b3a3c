"""Give a guided search its code, its corpus and its changed lines, and report on them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kvproof.harness.cases.case import Case
from kvproof.harness.cases.results import Result, Subject
from kvproof.harness.cases.wording import counted
from kvproof.harness.execution.sources import CodeUnderTest
from kvproof.harness.files.corpus_folder import CorpusFolder
from kvproof.harness.search.guided import GuidedTotals
from kvproof.harness.search.searcher import Search
from kvproof.harness.workflows.changes import Changes
from kvproof.reference.target import Target


class Guidance:
    """The `Guide` of one run. Each searcher gets its own copy, as it is forked."""

    def __init__(self, target: Target, subject: Subject, search: Search) -> None:
        self._search = search
        self._code = CodeUnderTest([(target, subject)])
        self._changes = None if search.changed is None else Changes(search.changed, Path.cwd())
        self._folder = None
        if search.corpus:
            self._folder = CorpusFolder(search.corpus, subject.name, target.versions)
        self._fatal: list[Case] = []

    def is_probed(self, file: str) -> bool:
        """A change is probed even where the target's `sources` leave it out."""
        return self._code.includes(file) or bool(self.changed_in(file))

    def changed_in(self, file: str) -> frozenset[int]:
        """Return the lines to favour."""
        return self._changes.lines_in(file) if self._changes else frozenset()

    def new_in_store(self) -> list[Case]:
        """Return the corpus's new cases, but for any that has ended a searcher."""
        cases = self._folder.take_new() if self._folder else []
        return [case for case in cases if not any(_starts(each, case) for each in self._fatal)]

    def store(self, case: Case) -> None:
        """Add a case to the corpus, if there is one."""
        if self._folder:
            self._folder.save(self._search.pins.on_case(case))

    def avoid(self, fatal: Case) -> None:
        """Spare later searchers the stored case that began with these ops."""
        self._fatal.append(fatal)

    def finish(self, result: Result, totals: Sequence[GuidedTotals]) -> None:
        """Add what the searchers have said to the result."""
        if totals and not any(each.points for each in totals):
            result.notices.append("no Python of the target's was seen to run, so nothing guided it")
        if self._folder and totals:
            result.notices += self._corpus_notices(totals)
        if self._changes:
            lines_run: defaultdict[str, set[int]] = defaultdict(set)
            for each in totals:
                for file, lines in each.changed_lines_run.items():
                    lines_run[file] |= lines
            self._changes.finish(result, lines_run)

    def _corpus_notices(self, totals: Sequence[GuidedTotals]) -> list[str]:
        replayed = counted(max(each.replayed for each in totals), "case")
        added = sum(each.stored for each in totals)
        notices = [f"the corpus gave {replayed}, and got {added:,} more"]
        if unfit := max(each.unfit for each in totals):
            notices.append(f"the target cannot run {counted(unfit, 'case')} of the corpus")
        if not any(each.has_drawn for each in totals):
            notices.append("the run ended within the corpus, so no new case was tried")
        return notices + sorted({each.unsaved for each in totals if each.unsaved})


def _starts(opening: Case, case: Case) -> bool:
    """Options are left out of this, since a stored case runs without those that are not drawn."""
    is_same_start = case.ops[: len(opening.ops)] == opening.ops
    return is_same_start and replace(case.config, options={}) == replace(opening.config, options={})
