"""An engine that is missing, or whose interface has moved, is never a skip or a pass."""

import re

import pytest

from kvproof.reference.target import UsageError
from kvproof.targets.engines import releases
from kvproof.targets.install import LMDEPLOY, SGLANG, TOKENSPEED, TRANSFORMERS, VLLM
from kvproof.testing import load_target

ENGINES = {"vllm": VLLM, "vllm-scheduler": VLLM, "sglang": SGLANG, "sglang-scheduler": SGLANG}
ENGINES |= {"transformers": TRANSFORMERS, "lmdeploy": LMDEPLOY, "tokenspeed": TOKENSPEED}


@pytest.mark.parametrize("name", ENGINES)
def test_a_missing_engine_says_what_to_install(monkeypatch, name):
    newest = ENGINES[name].releases[0].version
    monkeypatch.setattr(releases, "find_spec", lambda module: None)
    with pytest.raises(UsageError, match=rf"not installed.*targets\.install [\w-]+=={newest}"):
        load_target(name)


@pytest.mark.parametrize(
    ("version", "cause"),
    [
        ("9.0", "vLLM 9.0 is not supported"),
        ("0.25.0", "the nearest adapter, for 0.24.0, does not fit"),
        ("0.35.0", "may lack a dependency"),
    ],
)
def test_a_moved_interface_names_the_tested_versions(cli, tmp_path, version, cause):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm" / "__init__.py").touch()
    (tmp_path / f"vllm-{version}.dist-info").mkdir()
    (tmp_path / f"vllm-{version}.dist-info" / "METADATA").write_text(
        f"Name: vllm\nVersion: {version}\n"
    )
    done = cli("check", "vllm")
    assert done.returncode == 2
    assert cause in done.stderr
    tested = done.stderr.partition("tested with vLLM ")[2].partition(". To install")[0]
    assert re.split(", | and ", tested) == [release.version for release in VLLM.releases]
