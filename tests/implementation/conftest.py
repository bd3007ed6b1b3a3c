import pytest

from kvproof import Prompt


@pytest.fixture
def serve():
    """Run one request from admission to release, and return its hit."""

    def run(manager, tokens, **fields):
        hit = manager.admit("served", Prompt(list(tokens), **fields))
        manager.commit("served")
        manager.release("served")
        return hit

    return run
