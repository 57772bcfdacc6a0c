"""The neighbour vote: a case is compared with stored rows on just the values that it holds.

This is neighbourhood components analysis (Goldberger et al. 2004) with a metric that depends on the case.
"""

from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, concatenate, sampled, take
from dmp_jax.core.target import is_number
from dmp_jax.inference.batch import map_rows
from dmp_jax.methods.predictors.base import Predictor, States, TrainingData, sample
from dmp_jax.methods.predictors.cells import Cells, ballots_of, closeness, distances_from
from dmp_jax.training.loop import Trainer
from dmp_jax.training.optimizer import adamw
from dmp_jax.training.task import Rows

# Stored rows are read a block at a time, so that a batch's distances stay in the processor's cache.
_BLOCK = 1024
_BATCH_SIZE = 128
# Past so many features the rate falls. Their steps add up, and could put every row too far away to vote.
_LEARNING_RATE, _FEATURES_AT_FULL_RATE = 1e-2, 100
# These bound the model's size and the time that an answer takes.
_MOST_ROWS, _MOST_CELLS = 65_536, 6_000_000
# On fewer rows it was the weakest predictor.
_FEWEST_ROWS = 400
# A row in a cell takes about four times as long to measure, so cells pay only if a case visits few of many.
_FEWEST_IN_CELLS, _MOST_VISITED = 20_000, 1 / 8
# How far, in nats, the vote of cells may stray from that of every row, on so many validation states.
_MOST_DIVERGENCE, _CHECKED_STATES, _CHUNK = 0.002, 2048, 256


class Metric(nn.Module):
    """How much each held feature counts in a distance. No weight's logarithm passes `bound`."""

    bound: float = 9.0

    @nn.compact
    def __call__(self, features: Array, present: Array) -> Array:
        count, log_held = len(features), jnp.log(1 + present.sum())
        hidden = nn.relu(nn.Dense(64)(jnp.concatenate([features * present, present, log_held[None]])))
        shifts = 0.2 * nn.Dense(count + 1, kernel_init=nn.initializers.zeros)(hidden)
        own = self.param("own", nn.initializers.zeros, (count,))
        shared = self.param("shared", nn.initializers.zeros, (2,))
        logs = 3.5 + 4 * (own + shared[0]) + (2 * shared[1] - 0.7) * log_held + shifts[1:] + shifts[0]
        # Unbounded weights let a sparse table collapse the vote to a constant.
        return jnp.exp(self.bound * jnp.tanh(logs / self.bound)) * present


class Neighbours(Predictor):
    """The stored rows, in S blocks or in cells, and the metric.

    Attributes:
        features: [S, block, F].
        ballots: [S, block, K] each row's weight under its class; zero for padding.
        metric: Flax parameters.
        voters: how many of the rows count.
        training_rows: how many are training rows. They come first.
        cells: holds the rows of a large table, in place of `features` and `ballots`.
    """

    features: Array
    ballots: Array
    metric: Any
    voters: Array
    training_rows: Array
    cells: Cells | None = None

    # A share of zero only means that no row was near.
    least_probability = 1e-3
    module: ClassVar[Metric] = Metric()

    @classmethod
    def prior_weight(cls, data: TrainingData) -> float:
        return 0.7 * data.plenty

    @classmethod
    def applies(cls, data: TrainingData) -> bool:
        return data.keep_rows and len(data.train) >= _FEWEST_ROWS

    @classmethod
    def fit(cls, data: TrainingData) -> "Neighbours":
        num_rows, num_features = data.train.features.shape
        steps = max(20, round(min(400, 60 + num_rows / 20, 4e5 / (400 + num_features)) * data.effort))
        rows, states = data.states.rows, data.states
        metric = learn_metric(
            data.key, rows, data.num_estimates, states.who, states.present, steps, data.trainer
        )
        count = np.int32(len(rows))
        if data.refit:
            room = min(len(data.validation), most_rows(rows) - len(rows))
            rows = concatenate([rows, sample(data.rng, data.validation, room)])
        vote = Neighbours.of(rows, data.num_estimates, metric).replace(voters=count, training_rows=count)
        return vote.in_cells(rows, data.validation_states) if len(rows) >= _FEWEST_IN_CELLS else vote

    def in_cells(self, rows: Rows, states: States) -> Self:
        """Moves its `rows` into cells, if visiting a few gives nearly the same vote in these states."""
        behind = states.each_row()
        per_state = behind.features * states.present, states.present
        checked = sampled(len(states.who), _CHECKED_STATES)
        weights = map_rows(_weights_in_batch, (self,), per_state, checked, _CHUNK).mean(axis=0)
        cells = Cells.of(rows, int(self.training_rows), self.ballots.shape[-1], weights)

        def visiting(visits: int) -> tuple[Self, np.ndarray]:
            vote = self.replace(features=None, ballots=None, cells=cells.replace(visits=np.int32(visits)))
            return vote, map_rows(_probs_in_batch, jax.device_put((vote,)), per_state, checked, _CHUNK)

        vote: Self
        _, exact = visiting(cells.visits)
        for visits in range(1, 1 + int(_MOST_VISITED * cells.visits)):
            vote, probs = visiting(visits)
            if self.divergence(exact, probs, behind.labels[checked]) <= _MOST_DIVERGENCE:
                return vote
        return self

    def refit(self, data: TrainingData) -> Self:
        weights = self.ballots.any(axis=2) if self.cells is None else self.cells.weights
        return self.replace(voters=np.int32(np.count_nonzero(weights)))

    def without_validation_rows(self) -> Self:
        return self.replace(voters=self.training_rows)

    def stored_rows(self) -> int:
        return int(self.voters)

    @staticmethod
    def of(rows: Rows, num_classes: int, metric: Any) -> "Neighbours":
        kind = NeighbourMean if is_number(rows.labels) else Neighbours
        ballots = ballots_of(rows.labels, rows.weights, num_classes).T
        count = -(-len(rows) // _BLOCK)
        size = 128 * -(-len(rows) // (128 * count))

        def in_blocks(array: np.ndarray) -> np.ndarray:
            return np.pad(array, [(0, count * size - len(array)), (0, 0)]).reshape(count, size, -1)

        voters = np.int32(len(rows))
        return kind(
            features=in_blocks(rows.features),
            ballots=in_blocks(ballots),
            metric=metric,
            voters=voters,
            training_rows=voters,
        )

    def _row_numbers(self) -> np.ndarray:
        return np.arange(np.prod(self.ballots.shape[:2]), dtype=np.int32).reshape(self.ballots.shape[:2])

    def feature_weights(self, features: Array, present: Array) -> Array:
        return self.module.apply(self.metric, features, present)

    def probs(self, features: Array, present: Array, leave_out: Array = None) -> Array:
        """[K] the classes' shares of the vote. In blocks, the stored row `leave_out` abstains."""
        weights = self.feature_weights(features, present)
        if self.cells is None:
            tally = self._tally(features, weights, leave_out)
        else:
            tally = self.cells.tally(features, weights, self.voters, self.training_rows)
        return self.counted(tally + 1e-15)

    def _tally(self, features: Array, weights: Array, leave_out: Array) -> Array:
        distances = distances_from(features, weights)

        def add(tally: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
            stored, ballots, numbers = block
            says = closeness(distances(stored, stored**2))
            says = says if leave_out is None else jnp.where(numbers == leave_out, 0, says)
            return tally + says @ (ballots * (numbers < self.voters)[:, None]), None

        start = jnp.zeros(self.ballots.shape[-1])
        return jax.lax.scan(add, start, (self.features, self.ballots, self._row_numbers()))[0]

    def counted(self, tally: Array) -> Array:
        """The estimate, from the sum of the ballots by closeness."""
        return jnp.exp(jax.nn.log_softmax(jnp.log(tally)))

    def divergence(self, exact: np.ndarray, rough: np.ndarray, labels: np.ndarray) -> float:
        """The mean nats lost by taking [N, E] `rough` estimates for `exact` ones."""
        exact, rough = exact + self.least_probability, rough + self.least_probability
        return np.sum(exact * np.log(exact / rough), axis=1).mean()

    def loss(self, estimate: Array, label: Array) -> Array:
        return -jnp.log(estimate[label] + self.least_probability)


class NeighbourMean(Neighbours):
    """For a number. A row's ballot is its weight, and that times its label."""

    # One row tells more of a number than of a class, so fewer and nearer ones are enough.
    module = Metric(bound=13.0)

    def counted(self, tally: Array) -> Array:
        # In logarithms, or the gradient would hold the square of a tiny weight.
        return tally[1:] * jnp.exp(-jnp.log(tally[0] + 1e-12))

    def loss(self, estimate: Array, label: Array) -> Array:
        return jnp.square(estimate[0] - label)

    def divergence(self, exact: np.ndarray, rough: np.ndarray, labels: np.ndarray) -> float:
        return np.square(exact - rough).mean() / (2 * np.square(exact[:, 0] - labels).mean() + 1e-12)


_weights_in_batch = jax.jit(jax.vmap(Neighbours.feature_weights, (None, 0, 0)))
_probs_in_batch = jax.jit(jax.vmap(Neighbours.probs, (None, 0, 0)))


def most_rows(rows: Rows) -> int:
    """How many rows as wide as these may be stored."""
    return min(_MOST_ROWS, _MOST_CELLS // rows.features.shape[1])


def _loss(metric: Any, neighbours: Neighbours, key: Array, batch: tuple[Rows, Array, Array]) -> Array:
    def one(row: Rows, present: Array, number: Array) -> Array:
        probs = neighbours.replace(metric=metric).probs(row.features, present, number)
        return row.weights * neighbours.loss(probs, row.labels)

    return jax.vmap(one)(*batch).mean()


def learn_metric(
    key: Array,
    rows: Rows,
    num_classes: int,
    who: np.ndarray,
    present: np.ndarray,
    steps: int,
    trainer: Trainer,
) -> Any:
    """Maximises the leave-one-out likelihood of the states in which the rows `who` hold `present`."""
    example = rows.features[0]
    return trainer.train(
        "Neighbours",
        key,
        _loss,
        jax.jit(Metric().init)(key, example, example),
        (take(rows, who), present, who.astype(np.int32)),
        optimizer=adamw(_LEARNING_RATE * min(1, _FEATURES_AT_FULL_RATE / len(example)), steps, 0.1),
        steps=steps,
        batch_size=_BATCH_SIZE,
        context=Neighbours.of(rows, num_classes, None),
    )
