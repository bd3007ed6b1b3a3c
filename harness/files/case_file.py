"""Case files: plain JSON that never chooses code to run."""

import json
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from kvproof.harness.cases.case import Breach, Case, Contract
from kvproof.harness.cases.configs import slots_in
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.results import Finding
from kvproof.harness.files.case_name import case_name
from kvproof.harness.files.reading import check_format, convert, read_json
from kvproof.harness.files.writing import write_atomically
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import Config

FORMAT = 2  # The newest that can be read.
OPS_MAX = 100_000
SLOTS_MAX = 2**24
GROUPS_MAX = 16


class CaseFile(Struct, frozen=True, kw_only=True):
    """A case as it is saved, with where it came from and what it showed."""

    format: int = 1
    target: str = ""
    seed: int | None = None
    versions: dict[str, str] = {}
    contract: Contract
    config: Config
    ops: Annotated[tuple[Op, ...], Meta(max_length=OPS_MAX)]
    finding: Breach | None = None

    def __post_init__(self) -> None:
        if slots_in(self.config) > SLOTS_MAX or len(self.config.groups) > GROUPS_MAX:
            raise ValueError(
                f"at config: more than the limit of {SLOTS_MAX:,} slots or {GROUPS_MAX} groups"
            )
        index = self.finding.op_index if self.finding else None
        if index is not None and not 0 <= index < len(self.ops):
            raise ValueError(f"at finding.op_index: {index}, but there are {len(self.ops)} ops")

    def case(self) -> Case:
        """Return the part that runs."""
        return Case(self.contract, self.config, self.ops)

    def text(self) -> str:
        """Return the JSON with one op to a line, so that a case reads well in a review."""
        return _object_text(msgspec.to_builtins(self)) + "\n"


def _object_text(value: dict[str, Any]) -> str:
    members = [f'"{key}": {_member_text(key, member)}' for key, member in value.items()]
    return "{\n" + _listed(members) + "\n}"


def _member_text(key: str, value: Any) -> str:
    if key in ("ops", "ending", "stack") and value:
        return "[\n" + _listed([json.dumps(item) for item in value]) + "\n]"
    if key == "finding" and value:
        return _object_text(value)
    return json.dumps(value)


def _listed(items: list[str]) -> str:
    return indent(",\n".join(items), "  ")


def read_case(path: Path) -> CaseFile:
    """Read and check a case file, or raise `UsageError` with the place and the cause."""
    value = read_json(path)
    check_format(value, FORMAT, path)
    return convert(value, CaseFile, path)


def case_paths(path: Path, *, may_be_empty: bool = False) -> list[Path]:
    """Return the file itself, or the cases in a folder."""
    if not path.is_dir():
        return [path]
    found = sorted(filter(_is_named_as_a_case, path.rglob("*")))
    if not found and not may_be_empty:
        raise UsageError(f"{path}: the folder holds no .json case files")
    return found


def _is_named_as_a_case(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.name.startswith(".")


def case_file_of(
    finding: Finding, seed: int | None = None, versions: Mapping[str, str] | None = None
) -> CaseFile:
    """Return what to save of a finding, with the seed and versions of the run that made it."""
    return file_of_case(finding.case, finding.subject.name, seed, versions, finding.breach)


def file_of_case(
    case: Case,
    target: str,
    seed: int | None = None,
    versions: Mapping[str, str] | None = None,
    breach: Breach | None = None,
) -> CaseFile:
    """Return what to save of a case, in the oldest format that can hold it."""
    return CaseFile(
        format=2 if _needs_format_2(case) else 1,
        target=target.encode(errors="backslashreplace").decode(),
        seed=seed,
        versions={name: str(number) for name, number in (versions or {}).items()},
        contract=case.contract,
        config=case.config,
        ops=case.ops,
        finding=breach,
    )


def _needs_format_2(case: Case) -> bool:
    """A reader of format 1 would ignore a new field, and so run another case."""
    needs = [op.needs() for op in case.ops]
    if case.contract == "cache":
        return any(each.capability == "overlap" for each in needs)
    is_new = any(
        each.flags or each.capability not in (None, "loads") or each.scheduler_method == "samples"
        for each in needs
    )
    return case.contract == "scheduler" and is_new


def save_finding(
    finding: Finding, folder: Path, seed: int | None, versions: Mapping[str, str]
) -> None:
    """Write the finding's case, and set its `path`. If that fails, say why in its `unsaved`."""
    saved = case_file_of(finding, seed, versions)
    path = folder / case_name(saved.target, finding.breach.property, finding.case)
    try:
        if not path.is_file():  # An earlier run's copy may hold a user's notes.
            write_atomically(path, saved.text())
        finding.path = path
    except (UsageError, OSError) as error:
        finding.unsaved = str(error)
