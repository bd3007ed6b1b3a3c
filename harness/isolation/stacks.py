"""Describe a target's stack in a way that is the same on every machine."""

import linecache
import sys
from pathlib import PurePath
from types import FrameType

FRAMES_MAX = 12

Frames = list[tuple[FrameType, int]]
"""Frames with the line that each had reached, outermost first."""


def describe_frame(frame: FrameType, line: int) -> str:
    """Return `package/module.py:line in function: source`."""
    place = f"{_path_from_package(frame)}:{line} in {frame.f_code.co_name}"
    source = linecache.getline(frame.f_code.co_filename, line).strip()
    return f"{place}: {source}" if source else place


def _path_from_package(frame: FrameType) -> str:
    path = PurePath(frame.f_code.co_filename)
    module = str(frame.f_globals.get("__name__"))
    depth = len(module.split("."))
    if path.stem == "__init__":  # The module's name stands for the folder, and not for the file.
        depth += 1
    return "/".join(path.parts[-depth:])


def describe_stack(frames: Frames) -> tuple[str, ...]:
    """Describe each frame. A very deep stack keeps its two ends."""
    if len(frames) <= FRAMES_MAX:
        return tuple(describe_frame(frame, line) for frame, line in frames)
    half = FRAMES_MAX // 2
    gap = f"... {len(frames) - FRAMES_MAX} more frames ..."
    return (*describe_stack(frames[:half]), gap, *describe_stack(frames[-half:]))


def innermost_of_target(frames: Frames) -> tuple[FrameType, int] | None:
    """Return the last frame outside the standard library, whose lines serve many callers."""
    own = [(frame, line) for frame, line in frames if not _is_standard(frame)]
    return (own or frames)[-1] if frames else None


def _is_standard(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in sys.stdlib_module_names
