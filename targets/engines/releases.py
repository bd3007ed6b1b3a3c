"""The record of an engine's release: finding the one installed, or saying why it cannot be used.

Nothing here, and no record, imports an engine until it is asked to.
"""

import contextlib
import importlib
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from typing import Any, Literal

from packaging.version import InvalidVersion, Version

from kvproof.reference.contracts import Cache
from kvproof.reference.target import UsageError
from kvproof.reference.vocabulary import Config, GroupKind, Prompt

Options = Mapping[str, tuple[bool | int | str, ...]]
"""Each option's values. The first is the default, and one that is repeated is drawn more often."""

TRIAL_CONFIG = Config(block_size=2, num_blocks=8)
"""A small cache to build while an engine loads, when a failure is not yet a finding."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a release imports on a CPU, as pip requirements separated by spaces."""

    with_dependencies: str
    bare: str = ""  # Installed without their dependencies, as the engine itself is.


@dataclass(frozen=True, kw_only=True)
class Release:
    """All that kvproof knows of one tested release of an engine."""

    version: str
    recipe: Recipe
    adapter: str  # The module with the code that is particular to it. That imports the engine.
    layouts: tuple[tuple[GroupKind, ...], ...]
    # The contracts that it serves, each with the options that are drawn for it.
    contracts: Mapping[Literal["cache", "scheduler"], Options]


@dataclass(frozen=True)
class Installed:
    """The engine as it is found here, and the tested release that it is treated as."""

    version: str
    release: Release
    adapter: Any  # The release's module, imported.

    @property
    def is_tested(self) -> bool:
        """Whether this is the release's very version, and not merely one near it."""
        return self.version == self.release.version


@dataclass(frozen=True)
class Engine:
    """An engine that pip can install. `module` is also the name of its distribution."""

    title: str
    module: str
    releases: tuple[Release, ...]  # Newest first.

    def requirement(self, release: Release) -> str:
        """Return the name that pip and the install command know a release by."""
        return f"{self.module}=={release.version}"

    def advice(self) -> str:
        """Name the tested versions, and the command that installs the newest."""
        *newer, oldest = (release.version for release in self.releases)
        versions = f"{', '.join(newer)} and {oldest}" if newer else oldest
        return (
            f"kvproof is tested with {self.title} {versions}."
            " To install one with no CUDA, run"
            f" `python -m kvproof.targets.install {self.requirement(self.releases[0])}` after"
            " installing torch"
        )

    def missing(self) -> str | None:
        """Return what to tell the user if the engine is not installed, without importing it."""
        return None if find_spec(self.module) else f"{self.title} is not installed. {self.advice()}"

    def release_for(self, version: str) -> Release:
        """Return the newest release whose series is not after this version's, or else the oldest.

        A version that cannot be parsed is taken for a build of the latest source.
        """
        try:
            series = _series(version)
        except InvalidVersion:
            return self.releases[0]
        for release in self.releases:
            if _series(release.version) <= series:
                return release
        return self.releases[-1]

    def installed_release(self) -> Installed:
        """Import the adapter that suits the installed version. Call this inside `loading`."""
        version = metadata.version(self.module)
        release = self.release_for(version)
        adapter = importlib.import_module(release.adapter)
        # An engine sets its log up as it is imported, and would warn of every refusal.
        logging.getLogger(self.module).setLevel(logging.CRITICAL)
        return Installed(version, release, adapter)

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Anything that goes wrong in here is a matter of installation, and never a finding."""
        if reason := self.missing():
            raise UsageError(reason)
        for name in ("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "OMP_NUM_THREADS"):
            os.environ.setdefault(name, "1")
        try:
            logging.disable()  # As they are imported, they warn of every extra that is absent.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"{self._why_unusable(error)} {self.advice()}") from error
        finally:
            logging.disable(logging.NOTSET)

    def _why_unusable(self, error: Exception) -> str:
        with contextlib.suppress(metadata.PackageNotFoundError):
            version = metadata.version(self.module)
            nearest = self.release_for(version).version
            if not version.startswith(nearest) and not _is_missing_dependency(error, self.module):
                return (
                    f"{self.title} {version} is not supported: kvproof has no adapter for it, and"
                    f" the one for {nearest} does not fit its interface ({error})."
                )
        return (
            f"the installed {self.title} cannot be used: {type(error).__name__}: {error}."
            " Its interface may have moved, or it may lack a dependency."
        )


def _is_missing_dependency(error: Exception, engine: str) -> bool:
    """Say whether an import failed for a package that is not the engine."""
    return isinstance(error, ModuleNotFoundError) and (error.name or "").split(".")[0] != engine


def _series(version: str) -> tuple[int, ...]:
    """Return (major, minor), so that 0.35.0rc1 and dev builds of 0.35 count as 0.35."""
    return Version(version).release[:2]


def try_every_call(cache: Cache) -> None:
    """Serve two requests, so that an untested release's moved interface shows at once."""
    for request in ("A", "B"):  # The second hits what the first left.
        cache.begin_step()
        cache.admit(request, Prompt([1, 2, 3]), budget=3)
        cache.slots(request, group=0)
        cache.commit(request)
        cache.extend(request, [4])
        cache.commit(request)
        cache.release(request)
    cache.clear()
