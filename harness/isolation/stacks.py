"""Describe a target's stack in a way that is the same on every machine."""

import linecache
from collections.abc import Iterable
from pathlib import PurePath
from types import FrameType

FRAMES_MAX = 12


def place_of(frame: FrameType, line: int) -> str:
    """Return `package/module.py:line in function`."""
    path = PurePath(frame.f_code.co_filename)
    depth = str(frame.f_globals.get("__name__")).count(".") + 1 + (path.stem == "__init__")
    return f"{'/'.join(path.parts[-depth:])}:{line} in {frame.f_code.co_name}"


def describe_frame(frame: FrameType, line: int) -> str:
    source = linecache.getline(frame.f_code.co_filename, line).strip()
    return f"{place_of(frame, line)}: {source}" if source else place_of(frame, line)


def describe_stack(frames: Iterable[tuple[FrameType, int]]) -> list[str]:
    """Describe frames, outermost first. A very deep stack keeps its two ends."""
    listed = list(frames)
    half = FRAMES_MAX // 2
    if len(listed) <= FRAMES_MAX:
        return [describe_frame(*entry) for entry in listed]
    gap = f"... {len(listed) - FRAMES_MAX} more frames ..."
    return [*describe_stack(listed[:half]), gap, *describe_stack(listed[-half:])]
