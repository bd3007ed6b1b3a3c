"""An engine that is missing, or whose interface has moved, is never a skip or a pass."""

import pytest

from kvproof.reference.target import UsageError
from kvproof.targets.engines import releases
from kvproof.testing import load_target

ENGINES = [("vllm", "0.35.0"), ("vllm-scheduler", "0.35.0"), ("sglang", "1.0.1")]


@pytest.mark.parametrize(("name", "tested"), ENGINES)
def test_a_missing_engine_says_what_to_install(monkeypatch, name, tested):
    monkeypatch.setattr(releases, "find_spec", lambda module: None)
    with pytest.raises(UsageError, match=rf"not installed.*targets\.install \w+=={tested}"):
        load_target(name)


def test_a_moved_interface_names_the_tested_versions(cli, tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm" / "__init__.py").touch()
    (tmp_path / "vllm-9.0.dist-info").mkdir()
    (tmp_path / "vllm-9.0.dist-info" / "METADATA").write_text("Name: vllm\nVersion: 9.0\n")
    done = cli("check", "vllm")
    assert done.returncode == 2
    assert "Its interface may have moved" in done.stderr
    assert "tested with vLLM 0.35.0 and 0.16.0" in done.stderr
