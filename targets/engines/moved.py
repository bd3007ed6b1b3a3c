"""Say what moved in an engine's interface, from the error that an adapter met."""

import difflib
import inspect
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType

_ADAPTERS = Path(__file__).parent
# How Python's own complaints about arguments begin: "Class.method() got an unexpected ...".
_CALLED = re.compile(r"([\w.]+)\(\) (?:got|missing|takes) ")


def what_moved(error: Exception, engine: str) -> str:
    """Return sentences on the error, what the engine has now, and where the adapter met it."""
    sentences = [
        f"{type(error).__name__}: {error}".rstrip(":. "),
        _arguments_now(error, engine),
        _names_now(error),
        *_places(error),
    ]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def _arguments_now(error: Exception, engine: str) -> str:
    """Give the parameters of the function that refused its arguments."""
    called = _CALLED.match(str(error)) if isinstance(error, TypeError) else None
    function = called and _find(called[1], engine)
    if not called or not inspect.isfunction(function):
        return ""
    parameters = [name for name in inspect.signature(function).parameters if name != "self"]
    return f"{called[1]}, in {function.__module__}, now takes ({', '.join(parameters)})"


def _find(qualified_name: str, engine: str) -> object:
    """The error names no module, so look in each of the engine's for one that defines it."""
    outermost, *inner = qualified_name.split(".")
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != engine or not isinstance(module, ModuleType):
            continue
        found = vars(module).get(outermost)
        if getattr(found, "__module__", None) == name:
            for part in inner:
                found = getattr(found, part, None)
            return found
    return None


def _names_now(error: Exception) -> str:
    """Suggest what a missing attribute was renamed to."""
    if not isinstance(error, AttributeError) or not error.name:
        return ""
    close = difflib.get_close_matches(error.name, dir(error.obj), n=1, cutoff=0.7)
    return f"The nearest name there is {close[0]}" if close else ""


def _places(error: Exception) -> list[str]:
    """Name the adapter's last line that ran, and the line that raised if that is another."""
    frames = traceback.extract_tb(error.__traceback__)
    frames_with_source = [frame for frame in frames if not frame.filename.startswith("<")]
    ours = [frame for frame in frames_with_source if _ADAPTERS in Path(frame.filename).parents]
    places = []
    if ours:
        places.append(f"The adapter met this at {_place(ours[-1])}")
    if frames_with_source and frames_with_source[-1] not in ours:
        places.append(f"It was raised at {_place(frames_with_source[-1])}")
    return places


def _place(frame: traceback.FrameSummary) -> str:
    return f"{frame.filename}:{frame.lineno}, in {frame.name}"
