"""Write a file so that it is either whole or not there."""

import contextlib
import os
import secrets
from pathlib import Path

from kvproof.reference.target import UsageError


def write_atomically(path: Path, content: str | bytes, *, overwrite: bool = True) -> None:
    """Write a scratch file and rename it, making folders as needed. Failure is a `UsageError`."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    # The scratch name is unique and hidden, so runs can share a folder and no glob picks it up.
    scratch = path.parent / f".kvproof-{secrets.token_hex(8)}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise UsageError(f"{path}: already exists, and was left as it is")
        scratch.replace(path)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()
