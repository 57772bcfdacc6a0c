"""What a method is given to learn from, and what a method is."""

import functools
from typing import Any, ClassVar

import numpy as np

from dmp_jax.core.catalog import Catalog, Values
from dmp_jax.core.node import Array, Node, Settings, sampled, static, take
from dmp_jax.core.policy import Policy
from dmp_jax.core.stop import Limits
from dmp_jax.core.target import Target
from dmp_jax.inference.model import Model
from dmp_jax.tables.encoding import Scaling
from dmp_jax.training import progress
from dmp_jax.training.loop import Trainer


class Rows(Node):
    """N complete, encoded rows.

    Attributes:
        values: with a leading axis of N.
        labels: [N] class indices, or numbers with a mean near 0 and a variance near 1.
        weights: [N] positive, with a mean of 1.
    """

    values: Values
    labels: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def features(self) -> Array:
        """[N, F], zero where missing."""
        return self.values.features

    def thinned(self, most: int) -> "Rows":
        """At most this many of the rows, drawn at random but the same each time."""
        return self if len(self) <= most else take(self, sampled(len(self), most))


class Task(Node):
    """A learning problem, in NumPy arrays.

    Attributes:
        train: the rows to learn from.
        validation: the rows to choose settings on. There is at least one.
        blank: the model to be, with its aim and a policy that does nothing.
        limits: for one case in training: the budget given to `fit`, and no other limit.
        progress: whether to show progress.
        trainer: trains Flax networks on the fit's devices, with its checkpoints.
    """

    train: Rows
    validation: Rows
    blank: Model
    limits: Limits
    progress: bool = static(default=False)
    trainer: Trainer = static()

    @property
    def catalog(self) -> Catalog:
        return self.blank.catalog

    @property
    def target(self) -> Target:
        """What is predicted, with its loss, uncertainty and gain."""
        return self.blank.target

    @property
    def error_costs(self) -> Array:
        """[K, K] the cost of each [truth, prediction]."""
        return self.blank.error_costs

    @property
    def num_classes(self) -> int:
        """0 for a number."""
        return len(self.blank.classes)

    @property
    def num_outputs(self) -> int:
        """K, the length of a prediction."""
        return self.target.size or self.num_classes

    @property
    def num_estimates(self) -> int:
        """E, the outputs of a regression on the labels: one for each class, or the one number."""
        return self.num_classes or 1

    @property
    def full_prices(self) -> np.ndarray:
        """[M] each modality's price at the start, with all that it requires."""
        return self.catalog.prices.money(self.catalog.book.full_prices)

    @property
    def horizon(self) -> int:
        """No case makes more purchases than this, given `max_steps` and the budget. It is at least 1."""
        catalog = self.catalog
        ticks = np.sort(catalog.prices.ticks[: catalog.num_modalities][~catalog.book.free])
        return max(1, min(catalog.max_steps, int(np.sum(np.cumsum(ticks) <= self.limits.budget))))

    def model(self, policy: Policy) -> Model:
        """Wraps a policy learned on this task, for `pursue` and `save`."""
        return self.blank.replace(policy=policy)


class Method(Settings):
    """A way to learn a policy. Subclass it, declare its settings as fields, and write `fit`.

    Attributes:
        scaling: how numbers reach the policy: "standard" (mean 0, variance 1) or "rank" (normal scores).
        targets: the kinds that it can predict: "class", "number" or both.
    """

    scaling: ClassVar[Scaling] = "standard"
    targets: ClassVar[tuple[str, ...]] = ("class",)

    def __init_subclass__(cls) -> None:
        """Gives every `fit` the bar that `Task.progress` asks for, also when it is called directly."""
        super().__init_subclass__()
        if callable(own := vars(cls).get("fit")):

            @functools.wraps(own)
            def fit(self: "Method", key: Array, task: Task, *others: Any, **options: Any) -> Policy:
                with progress.bar("Fitting", task.progress):
                    return own(self, key, task, *others, **options)

            cls.fit = fit  # type: ignore[method-assign]

    def fit(self, key: Array, task: Task) -> Policy:
        """Learns a policy. The same key and task must give the same one."""
        raise NotImplementedError
