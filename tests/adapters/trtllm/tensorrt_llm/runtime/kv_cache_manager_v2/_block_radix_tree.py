"""kvproof's own stand-in: the names and imports that the adapter relies on, over a correct tree."""

from collections import namedtuple
from itertools import takewhile
from operator import eq

from cuda.bindings import driver  # noqa: F401

from . import rawref

ReuseScope = namedtuple("ReuseScope", "lora_id salt")
Found = namedtuple("Found", "blocks num_tokens")


class UselessBlockError(Exception):
    def __init__(self, block):
        self.block = block


class Root:
    def __init__(self, reuse_scope, tree):
        self.reuse_scope, self.next, self.above = reuse_scope, {}, rawref.ref(tree)


class Block:
    def __init__(self, tokens, parent):
        self.tokens, self.next, self.above = tuple(tokens), {}, rawref.ref(parent)
        for key, sibling in list(parent.next.items()):
            if key[: len(tokens)] == self.tokens:
                raise UselessBlockError(sibling)
            if self.tokens[: len(key)] == key:
                del parent.next[key]
        parent.next[self.tokens] = self


def remove_subtree(block):
    parent = block.above()
    del parent.next[block.tokens]
    if isinstance(parent, Root) and not parent.next:
        del parent.above().next[parent.reuse_scope]


class BlockRadixTree:
    def __init__(self, life_cycles, tokens_per_block):
        self.size, self.next = tokens_per_block, {}

    def add_or_get_existing(self, reuse_scope):
        return self.next.setdefault(reuse_scope, Root(reuse_scope, self))

    def match(self, reuse_scope, tokens, partial=False):
        node, blocks, count = self.next.get(reuse_scope), [], 0
        while node and (wanted := tuple(tokens[count : count + self.size])):
            if wanted not in node.next:
                shared = [sum(takewhile(bool, map(eq, key, wanted))) for key in node.next]
                return Found(blocks, count + max(shared, default=0) * partial)
            node = node.next[wanted]
            blocks.append(node)
            count += len(wanted)
        return Found(blocks, count)

    def clear(self):
        while self.next:
            self.next.popitem()
