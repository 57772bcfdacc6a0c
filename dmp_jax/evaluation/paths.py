"""The commonest ways through the tests that take the money, each with the finding that leads to it."""

import dataclasses

import numpy as np

from dmp_jax.core.node import Settings
from dmp_jax.inference.model import Model

# The tree shows no rarer branch, no more ways to go on from one, and no more branches in all.
_LEAST_SHARE, _MOST_CHILDREN, _MOST_BRANCHES = 0.02, 3, 12
# The items that take the last so much of the money are left out of the tree, or it would never pass them.
_MINOR_SPEND = 0.15
# A finding must be known for this share of the cases, and move the chance of a branch by this much.
_LEAST_KNOWN, _LEAST_CONTRAST = 0.5, 0.2
_CUTS, _MOST_COLUMNS = np.linspace(0.1, 0.9, 9), 300


class Branch(Settings):
    """A modality or fee that some cases paid for next, after those of the parent branch. The root has none.

    Attributes:
        finding: what was known that best tells these cases from the parent's others, if anything does.
        chances: the share of the parent's cases that come this way, with that finding and without.
        share: of all cases.
        stopped: the share of all cases that make no further purchase in the tree.
        children: the commonest ways to go on.
    """

    name: str | None
    finding: str | None
    chances: tuple[float, float] | None
    share: float
    stopped: float
    children: tuple["Branch", ...]

    @property
    def elsewhere(self) -> float:
        """The share of all cases that go on in some way that is not among the children."""
        return max(0.0, self.share - self.stopped - sum(child.share for child in self.children))


@dataclasses.dataclass(frozen=True)
class _Route:
    """The rows whose major purchases began with the same `steps`."""

    steps: tuple[int, ...]
    rows: np.ndarray


def minor_items(spend: np.ndarray) -> np.ndarray:
    """[I] the modalities and fees that together take little of the [I] spend."""
    order = np.argsort(spend, kind="stable")
    return (np.cumsum(spend[order]) <= _MINOR_SPEND * spend.sum())[np.argsort(order)]


def commonest_paths(
    model: Model, order: np.ndarray, numbers: np.ndarray, weights: np.ndarray, minor: np.ndarray
) -> Branch:
    """The tree of the heaviest branches, from the rows' [n, T] purchases, [n, D] values and [n] weights."""
    book, never, weights = model.catalog.book, order.shape[1], weights / weights.sum()
    bought_at = np.full((len(order), book.num_modalities + 1), never)
    np.put_along_axis(bought_at, order, np.arange(never), 1)
    bought_at = np.where(book.free, -1, bought_at[:, :-1])
    known_from = np.full(numbers.shape, never)
    for modality, members in enumerate(map(list, model.schema.members)):
        known_from[:, members] = np.minimum(known_from[:, members], bought_at[:, [modality]])
    # A fee is paid with the first purchase that needs it. One more column stands for the end of the path.
    items = np.append(np.flatnonzero(~minor), -1)
    paid_at = np.full((len(order), len(items)), never)
    for place, item in enumerate(items[:-1]):
        needs_it = book.requirements[:, item] if item >= book.num_modalities else [item]
        paid_at[:, place] = bought_at[:, needs_it].min(axis=1)
    places = np.sort(paid_at, axis=1)
    major = np.where(places < never, items[np.argsort(paid_at, axis=1, kind="stable")], -1)

    def offspring(parent: _Route) -> list[_Route]:
        after = major[parent.rows, len(parent.steps)]
        shares = np.bincount(after + 1, weights[parent.rows])[1:]
        common = [m for m in np.argsort(-shares, kind="stable")[:_MOST_CHILDREN] if shares[m] >= _LEAST_SHARE]
        return [_Route((*parent.steps, int(m)), parent.rows[after == m]) for m in common]

    root = _Route((), np.arange(len(order)))
    shown: list[_Route] = []
    waiting = offspring(root)
    while waiting and len(shown) < _MOST_BRANCHES:
        shown.append(waiting.pop(int(np.argmax([weights[route.rows].sum() for route in waiting]))))
        waiting += offspring(shown[-1])

    def branch(route: _Route, parent: _Route | None) -> Branch:
        finding = chances = None
        if parent is not None:
            rows = parent.rows
            known = known_from[rows] < places[rows, len(parent.steps), None]
            values, taken = np.where(known, numbers[rows], np.nan), np.isin(rows, route.rows)
            finding, chances = _best_finding(model, values, taken, weights[rows])
        return Branch(
            name=model.modalities.items[route.steps[-1]] if route.steps else None,
            finding=finding,
            chances=chances,
            share=float(weights[route.rows].sum()),
            stopped=float(weights[route.rows] @ (major[route.rows, len(route.steps)] < 0)),
            children=tuple(branch(child, route) for child in shown if child.steps[:-1] == route.steps),
        )

    return branch(root, None)


def _best_finding(
    model: Model, values: np.ndarray, taken: np.ndarray, weights: np.ndarray
) -> tuple[str | None, tuple[float, float] | None]:
    """The one question on [n, D] values that explains most of which rows are `taken`, and their chances."""
    weights, most, finding, chances = weights / weights.sum(), 0.0, None, None
    for j in np.flatnonzero(weights @ ~np.isnan(values) >= _LEAST_KNOWN)[:_MOST_COLUMNS]:
        column, cells = model.schema.columns[j], values[:, j]
        levels = np.unique(cells[~np.isnan(cells)])
        if column.categories is not None or len(levels) <= 2:
            questions = {"is": cells[:, None] == levels, "is not": cells[:, None] != levels}
        else:
            levels = np.unique(np.nanquantile(cells, _CUTS, method="nearest"))
            questions = {"is above": cells[:, None] > levels, "is at most": cells[:, None] <= levels}
        for words, answers in questions.items():
            holds = answers & ~np.isnan(cells)[:, None]
            share, hits = weights @ holds, (weights * taken) @ holds
            inside, outside = hits / share.clip(1e-12), (weights @ taken - hits) / (1 - share).clip(1e-12)
            explained = share * (1 - share) * (inside - outside) ** 2 * (inside - outside >= _LEAST_CONTRAST)
            if explained[i := explained.argmax()] > most + 1e-9:
                name = column.name if isinstance(column.name, str) else f"column {column.name}"
                finding = f"{name} {words} {column.write(levels[i])}"
                most, chances = explained[i], (float(inside[i]), float(outside[i]))
    return finding, chances
