"""Case files: plain JSON that never chooses code to run."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from kvproof.harness.cases.case import Breach, Case, Contract
from kvproof.harness.cases.configs import slots_in
from kvproof.harness.cases.ops import Op
from kvproof.harness.cases.results import Finding
from kvproof.harness.files.reading import check_format, convert, parse_json, read_text
from kvproof.harness.files.writing import write_atomically
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import Config

FORMAT = 1
OPS_MAX = 100_000
SLOTS_MAX = 2**24
GROUPS_MAX = 16


class CaseFile(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    target: str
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
        return Case(self.contract, self.config, self.ops)

    def text(self) -> str:
        """One op to a line, so that a case reads well in a review."""
        lines = []
        for key, value in msgspec.to_builtins(self).items():
            if key == "ops" and value:
                shown = "[\n" + ",\n".join(f"    {json.dumps(op)}" for op in value) + "\n  ]"
            else:
                indent = 2 if key == "finding" else None
                shown = json.dumps(value, indent=indent).replace("\n", "\n  ")
            lines.append(f'  "{key}": {shown}')
        return "{\n" + ",\n".join(lines) + "\n}\n"


def read_case(path: Path) -> CaseFile:
    value = parse_json(read_text(path), path)
    check_format(value, FORMAT, path)
    return convert(value, CaseFile, path)


def case_paths(path: Path, may_be_empty: bool = False) -> list[Path]:
    """Return the file itself, or the cases in a folder."""
    if not path.is_dir():
        return [path]
    found = sorted(
        p for p in path.rglob("*") if p.suffix.lower() == ".json" and not p.name.startswith(".")
    )
    if not found and not may_be_empty:
        raise UsageError(f"{path}: the folder holds no .json case files")
    return found


def case_file_of(
    finding: Finding, seed: int | None = None, versions: Mapping[str, str] | None = None
) -> CaseFile:
    return CaseFile(
        target=finding.subject.name.encode(errors="backslashreplace").decode(),
        seed=seed,
        versions={name: str(number) for name, number in (versions or {}).items()},
        contract=finding.case.contract,
        config=finding.case.config,
        ops=finding.case.ops,
        finding=finding.breach,
    )


def save_finding(
    finding: Finding, folder: Path, seed: int | None, versions: Mapping[str, str]
) -> None:
    """Set the finding's `path`, or else its `unsaved`. Different cases never get the same name."""
    saved = case_file_of(finding, seed, versions)
    digest = hashlib.sha256(ascii((saved.target, finding.case)).encode()).hexdigest()[:10]
    target = (
        re.sub(r"[^A-Za-z0-9]+", "-", saved.target.rpartition("/")[2]).strip("-")[:60] or "case"
    )
    path = folder / f"{target}-{finding.breach.property}-{digest}.json"
    try:
        if not path.is_file():  # An earlier run's copy may hold a user's notes.
            write_atomically(path, saved.text())
        finding.path = path
    except (UsageError, OSError) as error:
        finding.unsaved = str(error)
