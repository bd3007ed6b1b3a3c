"""Tell which version of an engine an import would give, without importing it.

Installed metadata counts only if it describes that very code: a checkout on `PYTHONPATH` may
stand in front of a release, or have no metadata at all.
"""

import re
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

UNKNOWN_VERSION = "unknown"


class Origin(NamedTuple):
    """The version of the code that is imported."""

    version: str
    checkout: Path | None = None  # Its folder, if it is a source tree and not an installation.


def origin_of(module: str) -> Origin:
    """Return the origin of a package whose distribution has the same name."""
    spec = find_spec(module)
    if spec is None or not spec.submodule_search_locations:
        return Origin(UNKNOWN_VERSION)
    package = Path(next(iter(spec.submodule_search_locations))).resolve()
    for distribution in metadata.distributions(name=module):
        is_beside = Path(str(distribution.locate_file(module))).resolve() == package
        # A build leaves an egg-info in its source tree. Only an installation has METADATA.
        if is_beside and distribution.read_text("METADATA"):
            return Origin(distribution.version or UNKNOWN_VERSION)
    return Origin(_built_version(package), checkout=package)


def _built_version(package: Path) -> str:
    """Read the file that setuptools-scm writes into a checkout when it is built."""
    try:
        text = (package / "_version.py").read_text(errors="replace")
    except OSError:
        return UNKNOWN_VERSION
    found = re.search(r"""^__version__ = (?:version = )?['"]([^'"\n]+)['"]""", text, re.MULTILINE)
    return found[1] if found else UNKNOWN_VERSION
