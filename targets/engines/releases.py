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
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from packaging.version import InvalidVersion, Version

from kvproof import Cache, Config, Prompt
from kvproof.kit import GroupKind, UsageError
from kvproof.targets.engines.moved import what_moved
from kvproof.targets.engines.origin import UNKNOWN_VERSION, Origin, origin_of

Options = Mapping[str, tuple[bool | int | str, ...]]
"""Each option's values. The first is the default, and one that is repeated is drawn more often."""

TRIAL_CONFIG = Config(block_size=2, num_blocks=8)
"""A small cache to build while an engine loads, when a failure is not yet a finding."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a release imports on a CPU, as pip requirements separated by spaces."""

    with_dependencies: str = ""
    bare: str = ""  # Installed without their dependencies, as the engine itself is.
    is_light: bool = False  # The engine's own dependencies bring no CUDA, so it goes in with them.
    needs_torch: bool = True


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
    title: str = "the engine"
    checkout: Path | None = None  # Its folder, if it is a source tree and not an installation.

    @property
    def is_tested(self) -> bool:
        """Whether this is the very release, and not merely one near it or a checkout of it."""
        return _is_release(Origin(self.version, self.checkout), self.release)

    @property
    def notices(self) -> tuple[str, ...]:
        """What a run should say of an untested version."""
        if self.is_tested:
            return ()
        found = _describe(self.title, Origin(self.version, self.checkout))
        return (
            f"{found} is untested, so kvproof used its adapter for {self.release.version}."
            " If the engine now expects other calls, a finding may be the adapter's fault",
        )


@dataclass(frozen=True)
class Engine:
    """An engine that pip can install. Its distribution is named as its `module`."""

    title: str
    module: str
    releases: tuple[Release, ...]  # Newest first.

    @property
    def distribution(self) -> str:
        """The name that pip knows it by."""
        return self.module.replace("_", "-")

    def requirement(self, release: Release) -> str:
        """Return the name that pip and the install command know a release by."""
        return f"{self.distribution}=={release.version}"

    def advice(self) -> str:
        """Name the tested versions, and the command that installs the newest."""
        *newer, oldest = (release.version for release in self.releases)
        versions = f"{', '.join(newer)} and {oldest}" if newer else oldest
        newest = self.releases[0]
        return (
            f"kvproof is tested with {self.title} {versions}."
            " To install one with no CUDA, run"
            f" `python -m kvproof.targets.install {self.requirement(newest)}`"
            + (" after installing torch" if newest.recipe.needs_torch else "")
        )

    def missing(self) -> str | None:
        """Return what to tell the user if the engine is not installed, without importing it."""
        return None if find_spec(self.module) else f"{self.title} is not installed. {self.advice()}"

    def release_for(self, version: str) -> Release:
        """Return the release whose series is nearest to this version's, and of two the newer.

        A version that tells no series is taken for a build of the latest source.
        """
        series = _series(version)
        if series is None:
            return self.releases[0]
        return min(self.releases, key=lambda each: abs(_number(Version(each.version)) - series))

    def installed_release(self) -> Installed:
        """Import the adapter that suits the version found here. Call this inside `loading`."""
        version, checkout = origin_of(self.module)
        release = self.release_for(version)
        adapter = importlib.import_module(release.adapter)
        # An engine sets its log up as it is imported, and would warn of every refusal.
        logging.getLogger(self.module).setLevel(logging.CRITICAL)
        return Installed(version, release, adapter, self.title, checkout)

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
        origin = origin_of(self.module)
        found, nearest = _describe(self.title, origin), self.release_for(origin.version)
        if package := _missing_dependency(error, self.module):
            return f"{found} cannot be used: it imports {package}, which is not installed."
        details = what_moved(error, self.module)
        if _is_release(origin, nearest):
            return f"{found} cannot be used, and may lack a dependency. {details}"
        return (
            f"{found} is not supported: the nearest adapter, for {nearest.version}, does not fit"
            f" its interface. {details}"
        )


def _is_release(origin: Origin, release: Release) -> bool:
    return origin.version == release.version and origin.checkout is None


def _describe(title: str, origin: Origin) -> str:
    version = "of unknown version" if origin.version == UNKNOWN_VERSION else origin.version
    place = f" (the checkout at {origin.checkout})" if origin.checkout else ""
    return f"{title} {version}{place}"


def _missing_dependency(error: Exception, engine: str) -> str | None:
    """Return the module that an import did not find, unless it is the engine's."""
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    return name if name and name.partition(".")[0] != engine else None


def is_older(version: str, *, than: str) -> bool:
    """Say whether a version is of an earlier series. One that tells no series is not."""
    series = _series(version)
    return series is not None and series < _number(Version(than))


def _series(version: str) -> int | None:
    """Return the number of a version's series: 0.35.0rc1 and dev builds of 0.35 count as 0.35."""
    try:
        parsed = Version(version)
    except InvalidVersion:
        return None
    # A clone with no tags is built as 0.1.dev1 or 0.0.0.dev0, however new it is.
    has_no_tag = parsed.is_devrelease and (parsed.major, parsed.minor) <= (0, 1)
    return None if has_no_tag else _number(parsed)


def _number(version: Version) -> int:
    """Put series on one scale, on which another major version is farther than any minor one."""
    return 1000 * version.major + version.minor


@contextlib.contextmanager
def serving_on_trial(*, is_tested: bool) -> Iterator[None]:
    """A tested release's interface has not moved, so what it raises is for the search to find."""
    try:
        yield
    except Exception as error:
        if not is_tested or isinstance(error, ImportError):
            raise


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
