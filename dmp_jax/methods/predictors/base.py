"""What a predictor is, and what it learns from."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from dmp_jax.core.catalog import Catalog
from dmp_jax.core.node import Array, Node, take
from dmp_jax.tables.encoding import Encoder
from dmp_jax.training.loop import Trainer
from dmp_jax.training.task import Rows

# On about so many rows, simple and flexible predictors did equally well.
_EVEN_ROWS = 1500


@dataclasses.dataclass(frozen=True, kw_only=True)
class States:
    """S states: state s is the row `who[s]` with the modalities `acquired[s]` and the values `present[s]`."""

    rows: Rows
    who: np.ndarray
    present: np.ndarray
    acquired: np.ndarray

    def each_row(self) -> Rows:
        """The [S] rows behind the states."""
        return take(self.rows, self.who)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingData:
    """All that a predictor may learn from.

    Attributes:
        key: seeds training on the device.
        rng: and that on the host.
        train: the rows to learn from.
        validation: the rows to choose settings on.
        states: that some training rows reach.
        validation_states: likewise.
        reach: gives the states that any rows reach.
        encoder: made the features.
        catalog: what is for sale.
        num_estimates: E, as in `Task`.
        effort: scales the length of training.
        keep_rows: whether rows may be stored in the model.
        refit: whether `Predictor.refit` will be called.
        trainer: trains Flax networks.
    """

    key: Array
    rng: np.random.Generator
    train: Rows
    validation: Rows
    states: States
    validation_states: States
    reach: Callable[[Rows], States]
    encoder: Encoder
    catalog: Catalog
    num_estimates: int
    effort: float
    keep_rows: bool
    refit: bool
    trainer: Trainer

    @property
    def plenty(self) -> float:
        """Rises from 0 to 1 with the rows, and shifts the prior from simple predictors to flexible ones."""
        return len(self.train) / (len(self.train) + _EVEN_ROWS)


class Predictor(Node):
    """The classes' probabilities, or a number's mean, from any subset of a row.

    Attributes:
        least_probability: is added to its probabilities, so that one wrong certainty cannot rule a blend.
    """

    least_probability: ClassVar[float] = 1e-5

    @classmethod
    def prior_weight(cls, data: TrainingData) -> float:
        """Its share of a blend before any validation row is seen."""
        return 1.0

    @classmethod
    def applies(cls, data: TrainingData) -> bool:
        """Whether it is worth its time on a table of this shape."""
        return True

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        """Learns from the training rows."""
        raise NotImplementedError

    def refit(self, data: TrainingData) -> Self:
        """Learns from the validation rows too, with the settings that `fit` chose."""
        raise NotImplementedError

    def without_validation_rows(self) -> Self:
        """Undoes `refit`, and keeps every array's shape."""
        raise NotImplementedError

    def probs(self, features: Array, present: Array) -> Array:
        """[E] from those of the [F] features that are present."""
        raise NotImplementedError

    def stored_rows(self) -> int:
        """How many rows can be read back from it."""
        return 0


def sample(rng: np.random.Generator, rows: Rows, count: int) -> Rows:
    """`count` rows, each as nearly equally often as can be."""
    return take(rows, np.resize(rng.permutation(len(rows)), count))
