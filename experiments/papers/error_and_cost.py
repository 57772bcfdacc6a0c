"""The DMP paper's protocol: each method's lowest error with its mean cost, and error against mean cost."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

import dmp_jax as dmp
from dmp_jax.datasets import Dataset, Split
from experiments.papers import drawing, published
from experiments.papers.operating_points import OperatingPoints, Score, score
from experiments.papers.runs import Protocol, Record, Results

# A curve tests many operating points, so each gets fewer test rows than a table's.
CURVE_ROWS, CURVE_POINTS = 10_000, 9
# New rows cost a little more or less than the validation rows, so the half-cost point aims under its limit.
HALF_COST_MARGIN = 0.05


def half_cost(dataset: str) -> float:
    """Half of what DMP spends in the paper."""
    return published.error_and_cost(dataset)[published.PAPER_DMP][1] / 2


def measure(data: Dataset, split: Split, points: OperatingPoints) -> Record:
    """Each figure is a pair: the test error, and the test rows' mean cost."""

    @functools.cache
    def tested(stop: dmp.Stop, rows: int) -> Score:
        return score(points.model, split.x_test[:rows], split.y_test[:rows], stop)

    total, first = split.costs.sum(), split.costs[0] if data.grouped_by_gain else split.costs.min()
    limits = np.linspace(max(first, total / 16), total, CURVE_POINTS)
    every_row, curve_rows = len(split.y_test), min(len(split.y_test), CURVE_ROWS)
    return {
        "lowest": tested(points.best(), every_row),
        "half": tested(points.best(half_cost(data.name) * (1 - HALF_COST_MARGIN)), every_row),
        "curve": [tested(points.best(float(limit)), curve_rows) for limit in limits],
    }


PROTOCOL = Protocol(version=1, measure=measure)


def cost_digits(dataset: str) -> int:
    return 3 if half_cost(dataset) < 5 else 1


def table(results: Results, datasets: Sequence[str], methods: Sequence[str]) -> str:
    header = ["Data", "Method", "Published error @ cost", "Error", "Mean cost"]
    header += ["Error within half DMP's published cost", "Mean cost there", "Repeats"]
    rows: list[list[object]] = []
    notes = []
    for dataset in datasets:
        name, digits = published.title(dataset), cost_digits(dataset)
        for record in results.of(dataset)[:1]:
            notes += [f"{name}: {record['note']}"] if record["note"] else []
            name += "" if record["comparable"] else " (not comparable)"
        for method in methods:
            row: list[object] = ["" if method != methods[0] else name, method, _published(dataset, method)]
            records, refusal = results.of(dataset, method), results.refusal(dataset, method)
            if refusal:
                notes.append(f"{method} refused {published.title(dataset)}: {refusal}")
            if not records:
                rows.append([*row, "refused" if refusal else "not run"])
                continue
            for point in ("lowest", "half"):
                errors, costs = zip(*(record[point] for record in records), strict=True)
                row += [drawing.spread(errors, 3), drawing.spread(costs, digits)]
            rows.append([*row, len(records)])
    return "\n\n".join([drawing.table(header, rows), *notes])


def _published(dataset: str, method: str) -> str:
    if method not in published.error_and_cost(dataset):
        return ""
    error, cost = published.error_and_cost(dataset)[method]
    deviation = f" ± {published.dmp_deviation(dataset):.3f}" if method == published.PAPER_DMP else ""
    return f"{error:.3f}{deviation} @ {cost:.{cost_digits(dataset)}f}"


def figure(results: Results, datasets: Sequence[str], methods: Sequence[str]) -> Figure | None:
    """Test error against mean cost, averaged over the repeats at each limit, with the published points."""
    shown = [dataset for dataset in datasets if any(results.of(dataset, method) for method in methods)]
    if not shown:
        return None
    drawn, axes = drawing.panels(len(shown), 3, 4.6, 3.8)
    for ax, dataset in zip(axes, shown, strict=True):
        comparable = results.of(dataset)[0]["comparable"]
        for method in methods:
            style = drawing.style(method, methods)
            if records := results.of(dataset, method):
                curves = np.array([record["curve"] for record in records])
                error, cost = curves.mean(axis=0).T
                # The error of buying nothing would squash the rest of the panel.
                order = [point for point in np.argsort(cost, kind="stable") if curves[:, point, 1].all()]
                ax.plot(cost[order], error[order], ms=4, lw=1.3, label=method, **style)
                if len(records) > 1:
                    deviation = curves[:, order, 0].std(axis=0, ddof=1)
                    band = error[order] - deviation, error[order] + deviation
                    ax.fill_between(cost[order], *band, color=style["color"], alpha=0.1, lw=0)
            if comparable and (point := published.error_and_cost(dataset).get(method)):
                label = None if records else f"{method}, published"
                ax.plot(point[1], point[0], ms=10, mfc="none", mew=1.5, ls="none", label=label, **style)
        title = published.title(dataset) + ("" if comparable else " (not comparable)")
        ax.set(title=title, xlabel="Mean cost", ylabel="Test error")
        ax.grid(alpha=0.25)
    axes[-1].plot([], [], "o", ms=10, mfc="none", color="0.3", label="Published (hollow)")
    drawing.add_legend(drawn)
    return drawn
