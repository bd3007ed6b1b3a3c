"""What the cache raises."""


class MisuseError(ValueError):
    """The call is not legal in the cache's present state, and it changed nothing."""


class CorruptBlockError(OSError):
    """The disk tier did not give back the bytes that were written to it."""
