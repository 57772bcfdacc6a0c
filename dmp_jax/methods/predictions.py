"""Finds the modalities that are another model's predictions, and reads each as class probabilities.

They are told by their values on the training rows. The features must be ranked, as `scaling = "rank"` gives.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node
from dmp_jax.core.policy import Policy
from dmp_jax.methods.linear_models import fit_logistic
from dmp_jax.tables.words import category
from dmp_jax.training.task import Rows, Task

# Rows beyond these add nothing to so few parameters, and fewer cannot tell a model from luck.
_MOST_ROWS, _FEWEST_ROWS = 5000, 20
# Class probabilities add up to 1 within this, which allows for rounding.
_ROUNDING = 0.05
# The least agreement with the labels, as Cohen's kappa. A lone column needs more, as any yes or no fits.
_LEAST_KAPPA, _LEAST_KAPPA_ALONE = 0.2, 0.5
# One score counts as a probability if, as it stands, it lowers the squared error by this share.
_LEAST_SKILL = 0.1
# The share of a column's values that must name a class.
_LEAST_NAMED = 0.9
# The calibrations tried: what is added to each probability, and the power to which it is then raised.
_FLOORS, _POWERS = (1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1), (0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0)
# Ranked values this close are the same value.
_SAME = 1e-4


class Probabilities(Node):
    """A probability for each class.

    Attributes:
        places: [K] each class's feature.
        levels: [K, Q] rising values of that feature.
        shares: [K, Q] the probabilities that they stand for, with straight lines between.
        floor: added to each.
        power: to which each is then raised. Neither changes which class is first.
    """

    places: Array
    levels: Array
    shares: Array
    floor: Array
    power: Array

    def read(self, features: Array, present: Array) -> tuple[Array, Array]:
        """The [K] log-probabilities, and whether the case holds them."""
        widths = jnp.maximum(jnp.diff(self.levels), _SAME)
        passed = jnp.clip((features[self.places, None] - self.levels[:, :-1]) / widths, 0, 1)
        shares = jnp.maximum(self.shares[:, 0] + jnp.sum(passed * jnp.diff(self.shares), axis=1), 0)
        return jax.nn.log_softmax(self.power * jnp.log(shares + self.floor)), present[self.places].all()


class Answer(Node):
    """One class, perhaps with a confidence on any scale.

    Attributes:
        places: [K] the feature that shows each class.
        codes: [K] its value when it does; infinite for a class that was never the answer.
        confidence: the confidence's feature.
        slope: the rise with that feature of the log odds that the answer is right; 0 if there is none.
        log_odds: [K] those of each answer at a middling confidence.
        prior: [K] in which the other classes share the rest.
    """

    places: Array
    codes: Array
    confidence: Array
    slope: Array
    log_odds: Array
    prior: Array

    def read(self, features: Array, present: Array) -> tuple[Array, Array]:
        """The [K] log-probabilities, and whether the case holds them."""
        said = present[self.places] & (jnp.abs(features[self.places] - self.codes) < _SAME)
        log_odds = jnp.sum(self.log_odds * said) + self.slope * (features * present)[self.confidence]
        return jax.nn.log_softmax(
            jnp.where(said, log_odds, jnp.log(self.prior / (self.prior @ ~said)))
        ), said.any()


class Predictions(Node):
    """The J modalities that are predictions.

    Attributes:
        kinds: the `Probabilities` and then the `Answer`s, each kind stacked along a leading axis.
        modalities: [J].
        losses: [J] each one's mean squared error on the training rows.
        log_prior: [K].
        unread: [F] the features that say nothing but the probabilities of more than two classes.
    """

    kinds: tuple[Probabilities | Answer, ...]
    modalities: Array
    losses: Array
    log_prior: Array
    unread: Array

    def read(self, features: Array, present: Array) -> tuple[Array, Array]:
        """[J, K] log-probabilities, and [J] which of them the case holds."""
        features, present = jnp.asarray(features), jnp.asarray(present, bool)
        parts = [jax.vmap(lambda one: one.read(features, present))(kind) for kind in self.kinds]
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)

    def trusted(self, log_probs: Array, held: Array) -> Array:
        """[K] the log-probabilities of the best that is held, given what `read` gives."""
        best = log_probs[jnp.argmin(jnp.where(held, self.losses, jnp.inf))]
        return jnp.where(held.any(), best, self.log_prior)


class _Found(NamedTuple):
    reader: Probabilities | Answer
    loss: float


def find_predictions(task: Task) -> Predictions | None:
    """None if no modality is a prediction."""
    rows, schema = task.train.thinned(_MOST_ROWS), task.blank.schema
    counts = np.bincount(rows.labels, rows.weights, task.num_classes) + 1
    prior = (counts / counts.sum()).astype(np.float32)
    found = {}
    for modality, columns in enumerate(schema.members):
        if one := _probabilities(task, rows, columns) or _answer(task, rows, columns, prior):
            found[modality] = one
    if not found:
        return None
    by_kind = [[m for m in found if isinstance(found[m].reader, kind)] for kind in (Probabilities, Answer)]
    modalities = np.array([*itertools.chain(*by_kind)], np.int32)
    return Predictions(
        kinds=tuple(jax.tree.map(_stacked, *(found[m].reader for m in kind)) for kind in by_kind if kind),
        modalities=modalities,
        losses=np.array([found[m].loss for m in modalities], np.float32),
        log_prior=np.log(prior),
        unread=task.catalog.reveals[by_kind[0]].any(axis=0) & (task.num_classes > 2),
    )


def taken_as_predictions(policy: Policy) -> list[int]:
    """The modalities that a fitted policy reads as other models' predictions."""
    parts = jax.tree.leaves(policy, is_leaf=lambda part: isinstance(part, Predictions))
    return sorted({int(m) for part in parts if isinstance(part, Predictions) for m in part.modalities})


def _stacked(*leaves: Array) -> np.ndarray:
    stack = np.stack(leaves)
    return stack.astype(np.int32 if stack.dtype.kind == "i" else np.float32)


def _number_feature(task: Task, column: int) -> int | None:
    encoder = task.blank.encoder
    places = np.flatnonzero((encoder.source == column) & encoder.is_number)
    return int(places[0]) if len(places) else None


def _kappa(said: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """How much of the way from chance to always being right the answers go."""
    shares, count = weights / weights.sum(), max(said.max(), labels.max()) + 1
    chance = np.bincount(said, shares, count) @ np.bincount(labels, shares, count)
    return float((shares @ (said == labels) - chance) / max(1 - chance, 1e-9))


def squared_error(probs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """The weighted mean for [N, K] probabilities, summed over the classes."""
    errors = np.square(probs).sum(axis=1) - 2 * probs[np.arange(len(labels)), labels] + 1
    return float(np.average(errors, weights=weights))


def _probabilities(task: Task, rows: Rows, columns: tuple[int, ...]) -> _Found | None:
    """K columns that add up to 1, in any order, or one column for one of two classes."""
    from scipy.optimize import linear_sum_assignment

    encoder, count, alone = task.blank.encoder, task.num_classes, len(columns) == 1
    if len(columns) != count and not (alone and count == 2):
        return None
    levels, shares = encoder.levels[list(columns)], encoder.knots[list(columns)]
    shares = shares + np.array([[task.blank.schema.columns[column].offset] for column in columns])
    if shares.min() < 0 or shares.max() > 1 or (alone and len(np.unique(shares)) < 3):
        return None
    if None in (features := [_number_feature(task, column) for column in columns]):
        return None
    places = np.array(features)
    if alone:
        places, levels, shares = places.repeat(2), levels.repeat(2, axis=0), np.vstack([1 - shares, shares])
    whole = rows.values.present[:, places].all(axis=1)
    labels, weights = rows.labels[whole], rows.weights[whole]
    probs = np.column_stack([*map(np.interp, rows.features[whole][:, places].T, levels, shares)])
    if len(labels) < _FEWEST_ROWS or np.mean(np.abs(probs.sum(axis=1) - 1) < _ROUNDING) < _LEAST_NAMED:
        return None

    truth = np.eye(count)[labels] * weights[:, None]
    order = linear_sum_assignment(truth.T @ (probs - probs.mean(axis=0)), maximize=True)[1]
    probs, guess = probs[:, order], np.tile(truth.sum(axis=0) / weights.sum(), (len(labels), 1))
    skilled = squared_error(probs, labels, weights) < (1 - _LEAST_SKILL) * squared_error(
        guess, labels, weights
    )
    if not skilled and (alone or _kappa(probs.argmax(axis=1), labels, weights) < _LEAST_KAPPA):
        return None

    def calibrated(floor: float, power: float) -> np.ndarray:
        raised = (probs + floor) ** power
        return raised / raised.sum(axis=1, keepdims=True)

    def loss(setting: tuple[float, float]) -> float:
        # The last term keeps a model that is never wrong on a few rows from being sharpened without end.
        return float(-np.sum(truth * np.log(calibrated(*setting))) + 2 * np.log(setting[1]) ** 2)

    floor, power = min(itertools.product(_FLOORS, _POWERS), key=loss)
    reader = Probabilities(
        places=places[order], levels=levels[order], shares=shares[order], floor=floor, power=power
    )
    return _Found(reader, squared_error(calibrated(floor, power), labels, weights))


def _class_codes(task: Task, column: int) -> tuple[np.ndarray, np.ndarray]:
    """`Answer.places` and `Answer.codes`, were this column to name the classes."""
    encoder, classes, known = task.blank.encoder, task.blank.classes, task.blank.schema.columns[column]
    places, codes = np.zeros(len(classes), np.int32), np.full(len(classes), np.inf)
    if known.categories is not None:
        coded = {name: code for code, name in enumerate(known.categories)}
        values = np.array([coded.get(category(name), np.nan) for name in classes])
    else:
        values = np.array([np.nan if isinstance(name, str) else name for name in classes]) - known.offset
    if (place := _number_feature(task, column)) is not None:
        knots = encoder.knots[column]
        inside = (values >= knots[0]) & (values <= knots[-1])
        places[:], codes[inside] = place, np.interp(values[inside], knots, encoder.levels[column])
    else:
        named, marks = np.nonzero((encoder.source == column) & (encoder.role == values[:, None]))
        places[named], codes[named] = marks, 1
    return places, codes


def _answer(task: Task, rows: Rows, columns: tuple[int, ...], prior: np.ndarray) -> _Found | None:
    """A column that names a class, alone or beside one number."""
    for column, *others in itertools.permutations(columns) if len(columns) <= 2 else ():
        places, codes = _class_codes(task, column)
        confidence = _number_feature(task, others[0]) if others else 0
        if confidence is None or np.isfinite(codes).sum() < 2:
            continue
        filled = rows.values.present[:, places[np.isfinite(codes).argmax()]]
        said = filled[:, None] & (np.abs(rows.features[:, places] - codes) < _SAME)
        named = said.any(axis=1)
        if named.sum() < max(_FEWEST_ROWS, _LEAST_NAMED * filled.sum()):
            continue
        said, labels, weights = said[named], rows.labels[named], rows.weights[named]
        if _kappa(said.argmax(axis=1), labels, weights) < (_LEAST_KAPPA if others else _LEAST_KAPPA_ALONE):
            continue
        inputs = np.column_stack([rows.features[named, confidence] * bool(others), said])
        slope, log_odds, right = _chance_of_being_right(inputs, said.argmax(axis=1) == labels, weights)
        probs = np.where(said, right, (1 - right) * prior / (~said @ prior)[:, None])
        reader = Answer(
            places=places, codes=codes, confidence=confidence, slope=slope, log_odds=log_odds, prior=prior
        )
        return _Found(reader, squared_error(probs, labels, weights))
    return None


def _chance_of_being_right(
    inputs: np.ndarray, right: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """`Answer.slope`, `Answer.log_odds` and the [N, 1] chances, from a confidence and K indicators."""
    # One imagined right answer and one wrong keep a perfect model's odds finite.
    padded = np.pad(inputs, [(0, 2), (0, 0)]), np.append(right, [False, True]), np.append(weights, [1, 1])
    fitted = fit_logistic(*padded, 0.5)
    return fitted.coef_[0, 0], fitted.coef_[0, 1:] + fitted.intercept_, fitted.predict_proba(inputs)[:, 1:]
