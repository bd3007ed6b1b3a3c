"""The TensorRT-LLM loader and adapter, on a stand-in. Nothing here runs upstream's code."""

import shutil
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "adapters" / "trtllm"
PACKAGE = Path("tensorrt_llm/runtime/kv_cache_manager_v2")


@pytest.fixture
def edited(cli, tmp_path):
    def check(old, new):
        path = shutil.copytree(SOURCE, tmp_path / "source") / PACKAGE / "_block_radix_tree.py"
        path.write_text(path.read_text().replace(old, new))
        return cli("check", "trtllm", "--source", "source", "--seed", 1, "--fail-fast", "--json")

    return check


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        (["--source", SOURCE], {}),
        (["--source", SOURCE / PACKAGE], {}),
        ([], {"PYTHONPATH": str(SOURCE)}),
    ],
    ids=["a repository", "the package's folder", "an installation"],
)
def test_the_tree_loads_with_no_gpu_from(cli, arguments, env):
    done = cli("check", "trtllm", *arguments, "--seed", 1, "--ops", 2000, env=env)
    assert done.returncode == 0
    assert "TensorRT-LLM 0.0.stand-in" in done.stdout


@pytest.mark.long
def test_a_hang_in_it_is_found_and_replays_with_its_source(edited):
    flaw = "self.next = {scope: root for scope, root in self.next.items() if not root.next}"
    (finding,) = edited("self.next.popitem()", flaw).value["findings"]
    assert (finding["property"], finding["length"]) == ("terminates", 2)
    assert finding["replay"].endswith("--target trtllm --source source")


def test_a_moved_interface_names_the_release_to_use(edited):
    done = edited("def remove_subtree", "def detach")
    assert done.returncode == 2
    assert "1.3.0rc23" in done.stderr


def test_a_folder_with_no_tree_exits_2(cli):
    done = cli("check", "trtllm", "--source", ".")
    assert done.returncode == 2
    assert "found no tensorrt_llm/runtime" in done.stderr


@pytest.mark.parametrize("is_installed", [False, True], ids=["a repository", "an installation"])
@pytest.mark.parametrize("keeps_the_folder", [False, True])
def test_a_release_without_the_python_manager_says_so(
    cli, tmp_path, is_installed, keeps_the_folder
):
    source = shutil.copytree(SOURCE, tmp_path / "source")
    shutil.rmtree(source / PACKAGE)
    if keeps_the_folder:  # For the bindings of the C++ manager.
        (source / PACKAGE).mkdir()
        (source / PACKAGE / "__init__.py").touch()
    arguments, env = (
        ([], {"PYTHONPATH": str(source)}) if is_installed else (["--source", source], {})
    )
    done = cli("check", "trtllm", *arguments, env=env)
    assert done.returncode == 2
    assert "TensorRT-LLM 0.0.stand-in does not have the Python KV cache manager" in done.stderr
    assert "The last release known to have it is 1.3.0rc23." in done.stderr
