"""The user's rows, checked, with all that comes with each of them."""

import dataclasses
from typing import Any

import numpy as np

from dmp_jax.inference.stakes import read_stakes
from dmp_jax.tables.frames import as_table, take_rows
from dmp_jax.tables.labels import label_name, read_labels, read_weights
from dmp_jax.training.splits import group_codes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample:
    """N rows of positive weight. Rows of weight 0 count as no rows at all.

    Attributes:
        y: [N] labels, or None if they are not known.
        groups: [N] codes, or None if the rows are independent.
        stakes: [N], or None.
        positions: [N] each row's place in the user's table.
    """

    x: Any
    y: Any
    weights: np.ndarray
    groups: np.ndarray | None
    stakes: np.ndarray | None
    positions: np.ndarray
    label_name: str | None

    @classmethod
    def of(
        cls,
        x: Any,
        y: Any,
        sample_weight: Any = None,
        stakes: Any = None,
        *,
        groups: Any = None,
        labelled: bool = True,
        name: str = "x",
    ) -> "Sample":
        x = as_table(x)
        if not len(x):
            raise ValueError(f"{name} has no rows")
        sample = cls(
            x=x,
            y=read_labels(y, len(x)) if labelled else None,
            weights=read_weights(sample_weight, len(x)),
            groups=None if groups is None else group_codes(groups, len(x)),
            stakes=None if stakes is None else read_stakes(stakes, len(x)),
            positions=np.arange(len(x)),
            label_name=label_name(y),
        )
        return sample if sample.weights.all() else sample[np.flatnonzero(sample.weights)]

    @classmethod
    def of_validation(cls, validation: Any) -> "Sample | None":
        if validation is None:
            return None
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3, 4):
            raise ValueError(
                "validation must be (x, y), (x, y, sample_weight) or (x, y, sample_weight, stakes)"
            )
        return cls.of(*validation, name="validation")

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        per_row = {
            name: part for name, part in vars(self).items() if name != "label_name" and part is not None
        }
        return dataclasses.replace(self, **{name: take_rows(part, rows) for name, part in per_row.items()})

    @property
    def units(self) -> np.ndarray:
        """[N] what is independent: the groups, or else the rows."""
        return self.positions if self.groups is None else self.groups

    def largest_classes(self) -> tuple[int, int]:
        """How many units the two largest classes have."""
        classes = np.unique(self.y, return_inverse=True)[1]
        units = np.bincount(np.unique(np.stack([classes, self.units]), axis=1)[0], minlength=2)
        second, most = np.sort(units)[-2:].tolist()
        return most, second
