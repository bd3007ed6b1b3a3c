"""Draw hit ratio against capacity, with a line for each target."""

import io
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any

from kvproof.harness.files.writing import write_atomically
from kvproof.reference.target import UsageError

# Targets often agree exactly, so each has its own dashes and hollow markers.
_MARKERS = ("o", "s", "^", "D", "v")
_DASHES = ("-", "--", ":", "-.")


def check_can_plot(path: Path) -> None:
    """Refuse now what `plot` could not write, before a long trace has run."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"{path}: --plot writes .png, .svg or .pdf")
    if not find_spec("matplotlib"):
        raise UsageError(
            "--plot needs matplotlib: install kvproof with its plot extra (pip install '.[plot]')"
        )


def _curve(runs: Sequence[Mapping[str, Any]], target: str) -> tuple[list[int], list[float]]:
    """Return one target's capacities, in order, and the percentage of tokens reused at each."""
    own = [run for run in runs if run["target"] == target]
    own.sort(key=lambda run: run["capacity_tokens"])
    capacities = [run["capacity_tokens"] for run in own]
    percentages = [100 * run["hit_tokens"] / max(run["prompt_tokens"], 1) for run in own]
    return capacities, percentages


def plot(runs: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Write the picture of `runs`, as `trace --json` lists them, in the format of the suffix."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    targets = list(dict.fromkeys(run["target"] for run in runs))
    for target, marker, dashes in zip(targets, cycle(_MARKERS), cycle(_DASHES)):
        axes.plot(*_curve(runs, target), marker + dashes, fillstyle="none")
    capacities = sorted({run["capacity_tokens"] for run in runs})
    axes.set_xscale("log", base=2)
    axes.set_xticks(capacities, [f"{capacity:,}" for capacity in capacities])
    axes.set(xlabel="Capacity (tokens)", ylabel="Prompt tokens reused (%)", ylim=(0, None))
    axes.grid(alpha=0.3)
    for text in axes.legend(axes.lines, targets).get_texts():
        text.set_parse_math(False)  # A `$` in a target's name starts no formula.
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=150)
    write_atomically(path, image.getvalue())
