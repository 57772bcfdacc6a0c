"""A loaded data set, and its splits under the papers' protocols."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from dmp_jax.datasets.grouping import group_by_information_gain
from dmp_jax.tables.modalities import Modalities

# The DMP paper does not give the number of groups; the work that it follows uses 7 or 8.
_PAPER_GROUPS = 8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Split:
    """One repeat of a protocol. Each `x_*` is [rows, d] float32 and each `y_*` is [rows] int32.

    Attributes:
        modalities: The protocol's modalities and prices.
        group: [d] The modality of each column.
        costs: [M] The price of each modality.
        names: The name of each modality.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_val: np.ndarray
    y_val: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    modalities: Modalities
    group: np.ndarray
    costs: np.ndarray
    names: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """All the rows of a data set, in the order of its files. `split` draws a repeat of its protocol.

    Attributes:
        name: Its name in the catalogue.
        x: [N, d] float32 values, not scaled. NaN is a missing value.
        y: [N] int32 indices into `class_names`.
        class_names: The name of each class.
        modalities: Its natural modalities and their prices, or else every column alone at price 1.
        group: [d] The modality of each column.
        costs: [M] The price of each modality.
        names: The name of each modality.
        sizes: The numbers of training, validation and test rows in a split.
        grouped_by_gain: Whether `split` groups the columns by information gain.
        official_test: [N] Marks the rows that are only ever tested on, if the set has such rows.
        seconds: The measured CPU seconds per row of each extractor, if the set is priced by time.
        subset: Whether the files hold fewer rows than the official ones.
        comparable: Whether errors on `split` can be set beside the published ones.
        note: Says why, when `subset` is true or `comparable` is false. Otherwise empty.
        citation: Whom to credit.
    """

    name: str
    x: np.ndarray
    y: np.ndarray
    class_names: tuple[str, ...]
    modalities: Modalities
    group: np.ndarray
    costs: np.ndarray
    names: tuple[str, ...]
    sizes: tuple[int, int, int]
    grouped_by_gain: bool
    official_test: np.ndarray | None
    seconds: Mapping[str, float] | None
    subset: bool
    comparable: bool
    note: str
    citation: str

    def split(
        self, seed: int = 0, *, validation_share: float | None = None, num_groups: int | None = None
    ) -> Split:
        """Draws training, validation and test rows at random, each part in random order.

        Args:
            seed: The number of the repeat.
            validation_share: The share of the non-test rows to validate on, in place of `sizes`. It may be
                0. The test rows stay the same.
            num_groups: Groups the columns by their information gain on the training rows, and prices each
                group by its size. Left out: 8 groups if `grouped_by_gain`, otherwise `modalities`.
        """
        train, validation, test = self._draw(seed, validation_share)
        group, costs, names = self.group, self.costs, self.names
        if num_groups is None and self.grouped_by_gain:
            num_groups = _PAPER_GROUPS
        if num_groups is not None:
            group = group_by_information_gain(self.x[train], self.y[train], num_groups=num_groups)
            costs = np.bincount(group).astype(float)
            names = tuple(f"gain_{rank + 1}" for rank in range(num_groups))
        return Split(
            x_train=self.x[train],
            y_train=self.y[train],
            x_val=self.x[validation],
            y_val=self.y[validation],
            x_test=self.x[test],
            y_test=self.y[test],
            modalities=Modalities.from_groups(group, costs, names=names),
            group=group,
            costs=costs,
            names=names,
        )

    def _draw(self, seed: int, validation_share: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        num_train, num_validation, num_test = self.sizes
        num_seen = num_train + num_validation
        if validation_share is not None:
            if not 0 <= validation_share < 1:
                raise ValueError(f"validation_share is {validation_share}. Choose at least 0 and below 1.")
            num_train = max(num_seen - round(num_seen * validation_share), 1)
        # RandomState's stream is frozen, so a seed names the same rows under every NumPy release.
        order = np.random.RandomState(seed).permutation(len(self.y))
        if self.official_test is None:
            seen, test = order[:num_seen], order[num_seen:]
        else:
            seen, test = order[~self.official_test[order]][:num_seen], order[self.official_test[order]]
        return seen[:num_train], seen[num_train:], test[:num_test]
