"""Tables in Markdown, and what the figures have in common."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmp_jax.tables.atomic import replacing
from experiments.papers.contenders import COLOURS

_MARKERS = "os^vDP<>X"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Short rows are filled with empty cells."""

    def line(cells: Sequence[object]) -> str:
        texts = [str(cell).replace("|", "\\|").replace("<", "&lt;") for cell in cells]
        return f"| {' | '.join(texts + [''] * (len(header) - len(texts)))} |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def spread(values: Sequence[float], digits: int) -> str:
    """The mean ± the sample standard deviation, which one value does not have."""
    mean = f"{np.mean(values):.{digits}f}"
    return mean if len(values) < 2 else f"{mean} ± {np.std(values, ddof=1):.{digits}f}"


def style(method: str, methods: Sequence[str]) -> dict[str, Any]:
    """A named method has one colour in every figure. Users' own are black, and told apart by marker."""
    return {"color": COLOURS.get(method, "black"), "marker": _MARKERS[methods.index(method) % len(_MARKERS)]}


def panels(count: int, most_columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, each of this size in inches."""
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(width * columns, 6.5), height * rows + 0.8), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def add_legend(figure: Figure) -> None:
    """One legend below all the panels."""
    handles: dict[str, Any] = {}
    for ax in figure.axes:
        handles |= {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    columns = int(figure.get_figwidth() / 1.9)
    figure.legend(handles=handles.values(), loc="outside lower center", ncols=columns, frameon=False)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=110)


def write(text: str, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
