"""Among very many modalities and few rows, picks those that the networks are to learn.

Trial and error alone would try each modality too seldom to find the few that tell anything.
"""

import numpy as np

from dmp_jax.core.target import truth
from dmp_jax.methods.selection import explained, most_telling
from dmp_jax.training.task import Task

# The number kept rises with the square of the rows: 100 at 1,000 rows, and 2,500 at 5,000.
_FEWEST_KEPT, _SQUARED_ROWS_FOR_ONE = 50, 10_000
# Screening overlooks what tells only in company, so it is done only if it drops nearly all.
_LEAST_CUT = 4


def screen(task: Task) -> np.ndarray | None:
    """[M] the modalities that tell most by themselves, outright or for their price. None to keep all."""
    catalog, rows = task.catalog, task.train
    count = max(_FEWEST_KEPT, len(rows) ** 2 // _SQUARED_ROWS_FOR_ONE)
    if catalog.num_modalities < _LEAST_CUT * count:
        return None
    weights, right = rows.weights / rows.weights.sum(), truth(rows.labels, task.num_estimates)
    # A value may tell by being either high or low.
    by_feature = explained(rows.features, right, weights) + explained(np.abs(rows.features), right, weights)
    told = np.array([by_feature[own].max(initial=0) for own in catalog.reveals])
    kept = catalog.book.free.copy()
    kept[most_telling(told, task.full_prices, count)] = True
    return catalog.book.items(kept)[: catalog.num_modalities]
