"""A version that is not tested gets the nearest adapter and a notice, or is told what moved."""

import importlib
import sys

import pytest

from kvproof.reference.target import UsageError
from kvproof.targets.engines import moved, releases

MANAGER = """
class Manager:
    def __init__(self, size):
        pass

    def free(self, request):
        pass
"""
ADAPTER = """
from toy.core import Manager

def serve():
    Manager(size=1).free("A")
"""


def release(version):
    return releases.Release(
        version=version,
        recipe=releases.Recipe(with_dependencies=""),
        adapter="toy_adapter",
        layouts=(("full",),),
        contracts={"cache": {}},
    )


TOY = releases.Engine("Toy", "toy", (release("0.35.0"), release("0.30.0")))


@pytest.fixture(autouse=True)
def adapter(tmp_path, monkeypatch):
    path = tmp_path / "adapters" / "toy_adapter.py"
    path.parent.mkdir()
    path.write_text(ADAPTER)
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(moved, "_ADAPTERS", path.parent)
    monkeypatch.setattr(releases.os, "environ", {})  # Loading an engine sets variables.
    yield path
    for name in ("toy", "toy.core", "toy_adapter"):
        sys.modules.pop(name, None)


@pytest.fixture
def put_first(tmp_path, monkeypatch):
    """Put a copy of the engine at the front of the path, and return its package's folder."""

    def put(folder, *, installed=None, built=None, core=MANAGER):
        package = tmp_path / folder / "toy"
        package.mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "core.py").write_text(core)
        if built:
            (package / "_version.py").write_text(f"__version__ = version = {built!r}\n")
        if installed:
            write_metadata(package.parent / f"toy-{installed}.dist-info" / "METADATA", installed)
        monkeypatch.syspath_prepend(package.parent)
        return package

    return put


def write_metadata(path, version):
    path.parent.mkdir(parents=True)
    path.write_text(f"Name: toy\nVersion: {version}\n")
    importlib.invalidate_caches()


def load():
    with TOY.loading():
        installed = TOY.installed_release()
        installed.adapter.serve()
    return installed


def test_a_tested_release_has_no_notice(put_first):
    put_first("site", installed="0.30.0")
    installed = load()
    assert (installed.version, installed.is_tested, installed.notices) == ("0.30.0", True, ())


@pytest.mark.parametrize(
    ("version", "nearest"),
    [("0.36.0", "0.35.0"), ("0.31.1", "0.30.0"), ("0.36.0rc1.dev12+gabc", "0.35.0")],
)
def test_the_notice_names_both_versions(put_first, version, nearest):
    put_first("site", installed=version)
    (notice,) = load().notices
    assert f"Toy {version} is untested, so kvproof used its adapter for {nearest}." in notice


def test_a_checkout_with_no_metadata_gets_the_newest_adapter(put_first):
    package = put_first("checkout")
    installed = load()
    assert (installed.version, installed.release.version) == ("unknown", "0.35.0")
    assert f"Toy of unknown version (the checkout at {package}) is untested" in installed.notices[0]


@pytest.mark.parametrize(
    ("built", "version", "nearest"),
    [(None, "unknown", "0.35.0"), ("0.35.1.dev3", "0.35.1.dev3", "0.35.0")],
)
def test_a_checkout_does_not_take_the_version_of_the_release_behind_it(
    put_first, built, version, nearest
):
    put_first("site", installed="0.30.0")
    put_first("checkout", built=built)
    installed = load()
    assert (installed.version, installed.release.version) == (version, nearest)
    assert installed.notices


def test_a_checkout_that_was_built_at_a_tested_tag_is_still_untested(put_first):
    """It may have been pulled or edited since. This is how `pip install -e` leaves one."""
    package = put_first("checkout", built="0.30.0")
    write_metadata(package.parent / "toy.egg-info" / "PKG-INFO", "0.30.0")
    installed = load()
    assert (installed.release.version, installed.is_tested) == ("0.30.0", False)
    assert f"Toy 0.30.0 (the checkout at {package})" in installed.notices[0]


@pytest.mark.parametrize(
    ("old", "new", "said", "line"),
    [
        ("Manager", "Keeper", ["cannot import name 'Manager' from 'toy.core'"], 2),
        ("free", "free_up", ["has no attribute 'free'", "nearest name there is free_up"], 5),
        (
            "size",
            "pages, width",
            ["argument 'size'", "Manager.__init__, in toy.core, now takes (pages, width)"],
            5,
        ),
        (
            "request",
            "request, reason",
            ["argument: 'reason'", "Manager.free, in toy.core, now takes (request, reason)"],
            5,
        ),
        ("pass", "assert False", ["AssertionError. ", "core.py:4, in __init__"], 5),
    ],
)
def test_the_refusal_says_what_moved_and_where(put_first, adapter, old, new, said, line):
    put_first("site", installed="0.36.0", core=MANAGER.replace(old, new))
    with pytest.raises(UsageError, match=r"Toy 0\.36\.0 is not supported.* for 0\.35\.0") as raised:
        load()
    for words in (*said, f"The adapter met this at {adapter}:{line},"):
        assert words in str(raised.value)


def test_a_missing_dependency_is_not_called_a_moved_interface(put_first):
    put_first("site", installed="0.36.0", core="import toy_kernels")
    with pytest.raises(UsageError, match="it imports toy_kernels, which is not installed"):
        load()
