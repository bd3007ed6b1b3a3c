"""A tree that objects to bytecode which it does not know, as a compiler of bytecode would."""

from kvproof import Target
from kvproof.reference.tree import SpecTree


class Tree(SpecTree):
    def clear(self):
        if Tree.clear.__code__ is not KNOWN_CODE:
            raise NotImplementedError
        super().clear()


KNOWN_CODE = Tree.clear.__code__
target = Target(tree=Tree)
