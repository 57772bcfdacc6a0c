"""An evaluation's long lists, cut down to what a reader can take in."""

import numpy as np

from dmp_jax.evaluation.findings import Findings


def largest_spends(evaluation: Findings, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The items that take most of the bill, and the rest."""
    order = np.lexsort((-evaluation.usage, -evaluation.spend))
    shown = len(order) if len(order) <= most else most - 1
    return order[:shown], order[shown:]


def leading_confusion(evaluation: Findings, most: int) -> tuple[list[str], np.ndarray]:
    """Names and counts; of too many classes, those in most mistakes, and then the others pooled."""
    counts, names = evaluation.confusion, [str(label) for label in evaluation.classes]
    if len(names) <= most:
        return names, counts
    mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    kept = np.sort(np.argsort(-mistakes, kind="stable")[: most - 1])
    place = np.full(len(names), most - 1)
    place[kept] = np.arange(most - 1)
    pool = np.eye(most)[place]
    return [*(names[k] for k in kept), f"{len(names) - len(kept):,} others"], pool.T @ counts @ pool
