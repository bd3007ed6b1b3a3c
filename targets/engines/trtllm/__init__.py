"""TensorRT-LLM's BlockRadixTree, from an installation or from --source DIR."""

from collections.abc import Mapping
from functools import partial

from kvproof import Rules, Target
from kvproof.targets.engines.trtllm.loader import NOT_INSTALLED, installed_folder, load_modules
from kvproof.targets.engines.trtllm.tree import TrtllmTree

OPTIONS = ("source",)

RULES = Rules(
    scope_fields=("lora", "salt"),
    block_sizes=(1, 2, 3, 4, 16, 64),
    short_blocks=True,
    partial_match_children_max=31,
)


def missing() -> str | None:
    """Return what to tell the user if there is no installation to load the tree from."""
    return None if installed_folder() else NOT_INSTALLED


def load(variant: str, options: Mapping[str, str]) -> Target:
    """Return the tree in `--source`, or else the installed one, or raise `UsageError`."""
    modules = load_modules(options.get("source"))
    return Target(
        tree=partial(TrtllmTree, modules),
        rules=RULES,
        versions={"TensorRT-LLM": modules.version},
        sources=(modules.tree.__name__,),
    )
