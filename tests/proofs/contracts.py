"""Contracts for CrossHair. Each calls the very function that the spec or the implementation uses.

Integers are unbounded unless a `pre` line bounds them.
"""

from kvproof.implementation import arithmetic, keys
from kvproof.implementation.store import Store
from kvproof.implementation.tree import RadixTree
from kvproof.reference import lifecycle, tree
from kvproof.reference.vocabulary import Config, Group, Media, Scope


def blocks_for_is_the_least_that_holds(tokens: int, size: int) -> bool:
    """
    pre: tokens >= 0 and size >= 1
    post: _
    """
    blocks = arithmetic.blocks_for(tokens, size)
    return (blocks - 1) * size < tokens <= blocks * size


def blocks_needed_is_the_least_that_holds(tokens: int, size: int) -> bool:
    """
    pre: tokens >= 0 and size >= 1
    post: _
    """
    blocks = lifecycle.blocks_needed(tokens, size)
    return (blocks - 1) * size < tokens <= blocks * size


def a_window_is_full_once_it_can_be(position: int, window: int) -> bool:
    """
    pre: position >= 0 and window >= 2
    post: _
    """
    return position + 1 - lifecycle.window_start(position, window) == min(position + 1, window)


def a_step_reads_its_sinks_and_windows(
    window: int, sinks: int, start: int, end: int, at: int
) -> bool:
    """
    pre: window >= 2 and sinks >= 0 and 0 <= start < end and at >= 0
    post: _
    """
    spans = lifecycle.positions_read(Group("window", window, sinks), start, end)
    times_read = sum(1 for span in spans if span.start <= at < span.stop)
    return times_read == (1 if at < end and (at < sinks or at > start - window) else 0)


def the_first_held_block_has_the_first_position_read(computed: int, window: int, size: int) -> bool:
    """
    pre: computed >= 0 and window >= 2 and size >= 1
    post: _
    """
    first = arithmetic.first_window_block(computed, window, size)
    return first * size <= lifecycle.window_start(computed, window) < (first + 1) * size


def a_slide_is_due_just_when_a_block_leaves(
    first: int, computed: int, window: int, size: int
) -> bool:
    """
    pre: first >= 0 and computed >= 0 and window >= 2 and size >= 1
    post: _
    """
    has_left = lifecycle.window_start(computed, window) >= (first + 1) * size
    return (computed >= arithmetic.next_slide(first, window, size)) == has_left


def shared_length_is_the_longest(left: tuple[int, ...], right: tuple[int, ...]) -> bool:
    """
    pre: len(left) <= 4 and len(right) <= 4
    post: _
    """
    length = tree.shared_length(left, right)
    ends_here = length in (len(left), len(right)) or left[length] != right[length]
    return ends_here and all(left[at] == right[at] for at in range(length))


def common_prefix_is_the_longest(
    a: int, b: int, c: int, x: int, y: int, z: int, offset: int
) -> bool:
    """
    pre: all(0 <= value < 256 for value in (a, b, c, x, y, z)) and 0 <= offset <= 3
    post: _
    """
    run, data = (a, b, c), (x, y, z)
    return arithmetic.common_prefix(bytes(run), bytes(data), offset, 1) == tree.shared_length(
        run, data[offset:]
    )


def token_bytes_are_one_to_one(one: int, other: int) -> bool:
    """
    pre: 0 <= one < 2**32 and 0 <= other < 2**32
    post: _
    """
    return (keys.encode_tokens([one]) == keys.encode_tokens([other])) == (one == other)


def media_marks_are_one_to_one(
    offset: int, length: int, other_offset: int, other_length: int
) -> bool:
    """
    pre: offset >= 0 and length >= 1 and other_offset >= 0 and other_length >= 1
    post: _
    """
    one, other = Media("i", offset, length), Media("i", other_offset, other_length)
    return (keys.encode_marks([], [one]) == keys.encode_marks([], [other])) == (one == other)


def labels_are_one_to_one(at: int, extra_id: int, other_at: int, other_extra_id: int) -> bool:
    """
    pre: 0 <= at < 4 and 0 <= other_at < 4
    post: _
    """
    one, other = keys.Mark(at, extra_id), keys.Mark(other_at, other_extra_id)
    block = bytes(4 * keys.TOKEN_BYTES)
    return (keys.make_label(block, (one,), 0) == keys.make_label(block, (other,), 0)) == (
        one == other
    )


def a_reader_may_always_leave(in_tree: bool, readers: int) -> bool:
    """
    pre: readers >= 1 and (in_tree or readers == 1)
    post: _
    """
    return lifecycle.is_legal(
        lifecycle.block_state(in_tree, readers), lifecycle.block_state(in_tree, readers - 1)
    )


def only_an_unread_block_may_leave_the_tree(readers: int, readers_after: int) -> bool:
    """
    pre: readers >= 0 and readers_after >= 0
    post: _
    """
    is_legal = lifecycle.is_legal(
        lifecycle.block_state(True, readers), lifecycle.block_state(False, readers_after)
    )
    return is_legal == (readers == 0 and readers_after == 0)


def a_victim_is_never_empty_or_too_long(run_length: int, missing: int, room_below: int) -> bool:
    """
    pre: run_length >= 1 and missing >= 1 and room_below >= 0
    post: _
    """
    return (
        1
        <= arithmetic.victim_length(run_length, missing, room_below)
        <= min(run_length, missing, room_below or missing)
    )


def each_pass_of_eviction_frees_a_block(
    cached: int, missing: int, host_blocks: int, is_plain: bool
) -> bool:
    """
    pre: 1 <= cached <= 3 and 1 <= missing <= 3 and 0 <= host_blocks <= 2
    post: _
    """
    cached, missing, host_blocks = ((0, 1, 2, 3)[value] for value in (cached, missing, host_blocks))
    store = Store(Config(1, 3, host_blocks=host_blocks), None, None)
    store.is_plain = is_plain
    device = store.devices[0]
    node = store.tree.attach(
        store.tree.add_or_get_existing(Scope()), keys.Key(bytearray(12)), cached
    )
    device.drop_reader(store.publish(device, node, store.allocate(device, cached), 0))
    free = len(device.free)
    store._evict(device.victim(), missing)
    return len(device.free) > free


def each_pass_of_clear_removes_a_root(depth: int, has_sibling: bool) -> bool:
    """
    pre: 0 <= depth <= 3
    post: _
    """
    radix = RadixTree(1, 1, lambda value: None)
    root = radix.add_or_get_existing(Scope())
    radix.attach(root, keys.Key(bytearray(12)), (0, 1, 2, 3)[depth])
    if has_sibling:
        radix.add_or_get_existing(Scope(salt="x"))
    roots = len(radix.roots)
    radix._drop(root)
    return len(radix.roots) < roots
