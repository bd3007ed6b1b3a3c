"""The benchmark's entries. Each is ENGINE/NUMBER.toml, beside a script that shows its bug."""

from pathlib import Path
from typing import Literal

import msgspec

FOLDER = Path(__file__).parent


class Edit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One replacement in an engine's source. In `put`, `{found}` stands for the text of `find`."""

    module: str
    function: str  # As in "Class.method".
    find: str  # It stands in that function once. Any white space matches any other.
    put: str


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A public fix, and the edits that undo it."""

    name: str
    report: str
    bug: str
    chosen: Literal["known", "blind"]  # Blind ones were chosen with no knowledge of the search.
    edits: tuple[Edit, ...]
    target: str

    @property
    def engine(self) -> str:
        return self.name.partition("/")[0]

    @property
    def script(self) -> Path:
        return FOLDER / f"{self.name}.py"


def read_entry(name: str) -> Entry:
    """Read an entry such as `vllm/55450`. Its target is the engine's scheduler, by default."""
    table = msgspec.toml.decode((FOLDER / f"{name}.toml").read_bytes())
    engine = name.partition("/")[0]
    return msgspec.convert({"name": name, "target": f"{engine}-scheduler", **table}, Entry)


def all_entries() -> list[Entry]:
    paths = sorted(FOLDER.glob("*/*.toml"))
    return [read_entry(f"{path.parent.name}/{path.stem}") for path in paths]
