"""The datum-wise paper: accuracy against sparsity on 14 sets, its tables, and feature use on breast-cancer.

Usage: python -m experiments.datum_wise [--data_dir=data] [--quick]
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import dmp_jax as dmp
from dmp_jax.datasets import DATUM_WISE_SETS, Dataset, Split
from experiments.papers import drawing, published
from experiments.papers.operating_points import OperatingPoints
from experiments.papers.published import SPARSITIES
from experiments.papers.runs import Protocol, Record, Results
from experiments.papers.study import Study

_USAGE_SET = "breast-cancer"


def interpolate(sparsity: Sequence[float], values: Sequence[float], at: Sequence[float]) -> np.ndarray:
    """Reads a curve linearly. Points of equal sparsity are averaged, and the curve is flat past its ends."""
    distinct, index = np.unique(sparsity, return_inverse=True)
    return np.interp(at, distinct, np.bincount(index, values) / np.bincount(index))


def measure(data: Dataset, split: Split, points: OperatingPoints) -> Record:
    """Tests every operating point, and buying nothing. Sparsity is the mean share of features not used."""
    stops = [*points.sweep((np.linspace(0.1, 1, 10) * split.costs.sum()).tolist()), dmp.Stop(budget=0)]
    traces = [dmp.pursue(points.model, split.x_test, stop) for stop in stops]
    sparsity = [float(1 - trace.acquired.mean()) for trace in traces]
    record: Record = {
        "sparsity": sparsity,
        "accuracy": [float(100 * np.mean(trace.label == split.y_test)) for trace in traces],
    }
    if data.name == _USAGE_SET:
        by_feature = np.transpose([trace.acquired.mean(axis=0) for trace in traces])
        record["usage"] = [interpolate(sparsity, usage, SPARSITIES).tolist() for usage in by_feature]
    return record


def accuracies(results: Results, dataset: str, method: str, at: Sequence[float] = SPARSITIES) -> np.ndarray:
    """[repeats, len(at)] in percent."""
    curves = [interpolate(r["sparsity"], r["accuracy"], at) for r in results.of(dataset, method)]
    return np.reshape(curves, (-1, len(at)))


def table(results: Results, datasets: Sequence[str], methods: Sequence[str]) -> str:
    header = ["Data", "Method"]
    header += [text for sparsity in SPARSITIES for text in (f"Published at {sparsity}", "Measured")]
    rows: list[list[object]] = []
    notes = []
    for dataset in datasets:
        for method in methods:
            measured, refusal = accuracies(results, dataset, method), results.refusal(dataset, method)
            notes += [f"{method} refused {dataset}: {refusal}"] if refusal else []
            absent = "refused" if refusal else "not run"
            row: list[object] = [dataset if method == methods[0] else "", method]
            for sparsity, values in zip(SPARSITIES, measured.T, strict=True):
                theirs = published.accuracy(dataset, method, sparsity)
                row += [
                    f"{theirs:.2f}" if theirs else "",
                    drawing.spread(values, 1) if len(values) else absent,
                ]
            rows.append([*row, len(measured) or ""])
    return "\n\n".join([drawing.table([*header, "Repeats"], rows), *notes])


def curves_figure(results: Results, datasets: Sequence[str], methods: Sequence[str]) -> Figure | None:
    shown = [dataset for dataset in datasets if any(results.of(dataset, method) for method in methods)]
    if not shown:
        return None
    drawn, axes = drawing.panels(len(shown), 4, 3.4, 2.9)
    grid = np.linspace(0, 1, 41).tolist()
    # Two of our rows can share one published row, which is drawn once, in the style of the first.
    marked = {published.row_of(method): method for method in reversed(methods)}.values()
    for ax, dataset in zip(axes, shown, strict=True):
        for method in methods:
            style, curves = drawing.style(method, methods), accuracies(results, dataset, method, grid)
            if len(curves):
                ax.plot(grid, curves.mean(axis=0), markevery=4, ms=3.5, lw=1.3, label=method, **style)
            for sparsity in SPARSITIES if method in marked else ():
                if theirs := published.accuracy(dataset, method, sparsity):
                    ax.plot(sparsity, theirs, ms=8, mfc="none", mew=1.2, **style)
        ax.set(title=dataset, xlabel="Sparsity", ylabel="Test accuracy (%)")
        ax.grid(alpha=0.25)
    axes[-1].plot([], [], "o", ms=8, mfc="none", color="0.3", label="Published (hollow)")
    drawing.add_legend(drawn)
    return drawn


def usage_figure(results: Results, datasets: Sequence[str], methods: Sequence[str]) -> Figure | None:
    """How often each feature of breast-cancer is used, averaged over the repeats."""
    shown = [method for method in methods if results.of(_USAGE_SET, method)]
    if not shown:
        return None
    drawn, axes = drawing.panels(len(SPARSITIES), 3, 4.2, 3.0)
    width = 0.8 / len(shown)
    for place, method in enumerate(shown):
        usage = np.mean([record["usage"] for record in results.of(_USAGE_SET, method)], axis=0)
        features, colour = np.arange(1, len(usage) + 1), drawing.style(method, methods)["color"]
        for ax, sparsity, shares in zip(axes, SPARSITIES, usage.T, strict=True):
            ax.bar(features - 0.4 + (place + 0.5) * width, shares, width, color=colour, label=method)
            ax.set(title=f"{_USAGE_SET}, sparsity {sparsity}", xlabel="Feature", xticks=features, ylim=(0, 1))
            ax.yaxis.set_major_formatter(PercentFormatter(1))
    axes[0].set_ylabel("Test cases that use it")
    drawing.add_legend(drawn)
    return drawn


STUDY = Study(
    name="datum_wise",
    protocol=Protocol(version=1, measure=measure),
    choices=tuple(DATUM_WISE_SETS),
    datasets=tuple(DATUM_WISE_SETS),
    quick_datasets=(_USAGE_SET, "wine"),
    methods=("datum_wise", "datum_wise_con", "datum_wise_2011", "datum_wise_con_2011", "l1svm", "lars"),
    too_slow_for_quick=("datum_wise_2011", "datum_wise_con_2011"),
    repeats=3,
    table=table,
    figures={"datum_wise": curves_figure, "datum_wise_feature_use": usage_figure},
)

if __name__ == "__main__":
    STUDY.main()
