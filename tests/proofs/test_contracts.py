"""Each contract must be confirmed over all paths, and refuted once its function is broken."""

import importlib.util
import inspect
import sys
import textwrap
from pathlib import Path

import pytest
from crosshair.core_and_libs import MessageType, analyze_function, run_checkables
from crosshair.options import AnalysisOptionSet

from kvproof.implementation import arithmetic, keys
from kvproof.implementation.store import Store
from kvproof.implementation.tree import RadixTree
from kvproof.reference import lifecycle, tree

_spec = importlib.util.spec_from_file_location(
    "contracts", Path(__file__).with_name("contracts.py")
)
contracts = sys.modules["contracts"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(contracts)
CONTRACTS = {
    name: function
    for name, function in inspect.getmembers(contracts, inspect.isfunction)
    if "post:" in (function.__doc__ or "")
}

# For each contract: the function, a piece of its source, and what breaks it.
BREAKAGES = {
    "blocks_for_is_the_least_that_holds": (
        arithmetic.blocks_for,
        "-(-tokens // block_size)",
        "tokens // block_size + 1",
    ),
    "blocks_needed_is_the_least_that_holds": (lifecycle.blocks_needed, " - 1)", ")"),
    "a_window_is_full_once_it_can_be": (lifecycle.window_start, " + 1", ""),
    "a_step_reads_its_sinks_and_windows": (
        lifecycle.positions_read,
        "min(group.sinks, first)",
        "group.sinks",
    ),
    "the_first_held_block_has_the_first_position_read": (
        arithmetic.first_window_block,
        "+ 1",
        "+ 2",
    ),
    "a_slide_is_due_just_when_a_block_leaves": (arithmetic.next_slide, "window - 1", "window"),
    "shared_length_is_the_longest": (tree.shared_length, "return position", "return position + 1"),
    "common_prefix_is_the_longest": (arithmetic.common_prefix, "return low", "return high"),
    "token_bytes_are_one_to_one": (keys.encode_tokens, "tokens[0]", "tokens[0] % 65536"),
    "media_marks_are_one_to_one": (
        keys.encode_marks,
        "item.offset + item.length",
        "item.offset + 1",
    ),
    "labels_are_one_to_one": (keys.make_label, "(block[cut:offset], mark)", "(block[cut:offset],)"),
    "a_reader_may_always_leave": (lifecycle.is_legal, "(SHARED, CACHED),", ""),
    "only_an_unread_block_may_leave_the_tree": (
        lifecycle.block_state,
        "SHARED if readers > 0",
        "SHARED if readers > 1",
    ),
    "a_victim_is_never_empty_or_too_long": (
        arithmetic.victim_length,
        "0 < room_below",
        "0 <= room_below",
    ),
    "each_pass_of_eviction_frees_a_block": (
        Store._evict,
        "lower is None or",
        "lower is not None and",
    ),
    "each_pass_of_clear_removes_a_root": (
        RadixTree._drop,
        "self._detach(top)",
        "top.children and self._detach(top)",
    ),
}


def verdicts(name):
    options = AnalysisOptionSet(
        per_condition_timeout=120,
        per_path_timeout=60,
        max_uninteresting_iterations=10**6,
        report_all=True,
    )
    return [message.state for message in run_checkables(analyze_function(CONTRACTS[name], options))]


def test_every_contract_is_required_by_name():
    assert CONTRACTS.keys() == BREAKAGES.keys()


@pytest.mark.parametrize("name", BREAKAGES)
def test_confirmed_over_all_paths(name):
    assert verdicts(name) == [MessageType.CONFIRMED]


@pytest.mark.parametrize("name", BREAKAGES)
def test_refuted_when_broken(name, monkeypatch):
    function, old, new = BREAKAGES[name]
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1
    namespace = dict(function.__globals__)
    exec(source.replace(old, new), namespace)
    monkeypatch.setattr(function, "__code__", namespace[function.__name__].__code__)
    assert verdicts(name) in ([MessageType.POST_FAIL], [MessageType.EXEC_ERR])
