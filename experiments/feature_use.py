"""Figure 2 of the DMP paper, from real traces: what each case buys under DMP, feature selection and PCA.

Usage: python -m experiments.feature_use [--datasets=scene --data_dir=data] [--quick]
"""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import dmp_jax as dmp
from dmp_jax.datasets import DMP_SETS, Dataset, Split
from experiments.papers import drawing, published
from experiments.papers.contenders import LABELS
from experiments.papers.operating_points import OperatingPoints
from experiments.papers.projection import Projection
from experiments.papers.runs import Protocol, Record, Results
from experiments.papers.study import Study

CASES_SHOWN = 30
_ROLES = {LABELS["fixed_order"]: "Feature selection", LABELS["pca"]: "Dimensionality reduction"}


def measure(data: Dataset, split: Split, points: OperatingPoints) -> Record:
    """Traces the test rows at half the price of everything, rounded up to whole cheapest purchases."""
    cheapest, method = split.costs.min(), points.model.method
    limit = float(f"{math.ceil(split.costs.sum() / 2 / cheapest) * cheapest:.6g}")
    if isinstance(method, Projection):
        stop = dmp.Stop()
    elif isinstance(method, dmp.baselines.FixedOrder):
        stop = dmp.Stop(budget=limit)
    else:
        stop = points.best(limit)
    trace = dmp.pursue(points.model, split.x_test, stop)
    return {
        "error": float(np.mean(trace.label != split.y_test)),
        "cost": float(trace.cost.mean()),
        "subsets": len(np.unique(trace.acquired, axis=0)),
        "names": split.names,
        "orders": [[m for m in order if m >= 0] for order in trace.order[:CASES_SHOWN].tolist()],
    }


def table(results: Results, datasets: Sequence[str], methods: Sequence[str]) -> str:
    rows: list[list[object]] = []
    for dataset in datasets:
        for method in methods:
            row: list[object] = [published.title(dataset) if method == methods[0] else "", method]
            if records := results.of(dataset, method):
                for name, digits in (("error", 3), ("cost", 2), ("subsets", 0)):
                    row.append(drawing.spread([record[name] for record in records], digits))
                rows.append([*row, len(records)])
            else:
                refusal = results.refusal(dataset, method)
                rows.append([*row, f"refused: {refusal}" if refusal else "not run"])
    return drawing.table(
        ["Data", "Method", "Error", "Mean cost", "Different subsets bought", "Repeats"], rows
    )


def figure(results: Results, datasets: Sequence[str], methods: Sequence[str]) -> Figure | None:
    """A row of panels for each data set: the first test cases of the first repeat, by modality."""
    shown = [dataset for dataset in datasets if results.of(dataset)]
    if not shown:
        return None
    widest = max(len(results.of(dataset)[0]["names"]) for dataset in shown)
    drawn, axes = drawing.panels(len(shown) * len(methods), len(methods), max(2.8, 0.14 * widest), 3.8)
    colours = colormaps["viridis"].with_extremes(bad="0.94")
    for place, dataset in enumerate(shown):
        row, mesh = axes[place * len(methods) : (place + 1) * len(methods)], None
        for ax, method in zip(row, methods, strict=True):
            heading = f"{_ROLES[method]}: {method}" if method in _ROLES else method
            if not results.of(dataset, method):
                ax.set_title(f"{heading}\nnot run", fontsize="medium")
                ax.set_axis_off()
                continue
            record = results.of(dataset, method)[0]
            count = len(record["names"])
            steps = np.full((len(record["orders"]), count), np.nan)
            for case, order in enumerate(record["orders"]):
                steps[case, order] = np.arange(1, len(order) + 1)
            mesh = ax.pcolormesh(steps, cmap=colours.resampled(count), vmin=0.5, vmax=count + 0.5, ec="white")
            ax.set_xticks(
                np.arange(count) + 0.5, record["names"], rotation=90 * (count > 4), fontsize="small"
            )
            ax.set(yticks=[], ylim=(len(steps), 0))
            ax.set_title(
                f"{heading}\nerror {record['error']:.3f}, cost {record['cost']:.2f}", fontsize="medium"
            )
        row[0].set_ylabel(f"{published.title(dataset)}: test cases")
        if mesh is not None:
            ticks = MaxNLocator(integer=True)
            drawn.colorbar(mesh, ax=row, ticks=ticks, pad=0.01, label="Order of purchase (grey: not bought)")
    return drawn


STUDY = Study(
    name="feature_use",
    protocol=Protocol(version=1, measure=measure),
    choices=tuple(DMP_SETS),
    datasets=("letter", "landsat"),
    quick_datasets=("landsat",),
    methods=("dmp_paper", "dmp", "fixed_order", "pca"),
    repeats=1,
    table=table,
    figures={"feature_use": figure},
)

if __name__ == "__main__":
    STUDY.main()
