"""The rows on which a `Stop` is chosen, each with a policy that can be judged on it fairly."""

import dataclasses
import functools
import warnings

import numpy as np

from dmp_jax.core.node import Array, Node, take
from dmp_jax.core.policy import Policy
from dmp_jax.core.stop import Stop
from dmp_jax.inference.model import Model, parts_played
from dmp_jax.inference.stakes import relative_stakes
from dmp_jax.training.correction import correction_for
from dmp_jax.training.history import HistoryWarning, in_words
from dmp_jax.training.sample import Sample
from dmp_jax.training.storage import encode, encode_labels
from dmp_jax.training.task import Rows

# Folds that spend up to this multiple of the model's bill still stand in for it.
_MOST_OUTSPENT = 1.15


class Part(Node):
    """Rows, and the policy that is run on them. `stakes` are [N] multiples of the typical one, or None."""

    policy: Policy
    rows: Rows
    stakes: Array

    @classmethod
    def of(cls, model: Model, sample: Sample) -> "Part":
        count = len(sample)
        labels = np.full(count, np.nan) if sample.y is None else encode_labels(model, sample.y)
        rows = Rows(values=encode(model, sample.x, np.arange(count)), labels=labels, weights=sample.weights)
        return cls(policy=model.policy, rows=rows, stakes=relative_stakes(model, sample.stakes, count))

    def only(self, rows: np.ndarray, policy: Policy | None = None) -> "Part":
        """Some of the rows, with another policy if one is given."""
        policy = self.policy if policy is None else policy
        return Part(policy=policy, rows=take(self.rows, rows), stakes=take(self.stakes, rows))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """What stands in for new cases. Answers are judged on `held_out` alone.

    A policy is surer of rows that it has learned from, and so spends less on them. If the model has learned
    from the rows, its bill on them is raised by as much as the held-out policies' bills rise on new rows.

    Attributes:
        held_out: rows, each with a policy that has not learned from it.
        own: the model's own policy on the rows, if it has learned from any of them.
        learned: the policies of `held_out`, in that order, on rows that they have learned from. If there
            are none, `own` stands in for them.
        validation: if `held_out` has other policies, the model's own on the few rows that it has not learned.
    """

    held_out: tuple[Part, ...]
    own: tuple[Part, ...] = ()
    learned: tuple[Part, ...] = ()
    validation: Part | None = None

    @classmethod
    def of(cls, model: Model, sample: Sample, base: Stop | None = None) -> "Trial":
        """For variations of `base` and the user's rows, whatever part they played in the fit."""
        training, validation = parts_played(model, sample.x)
        mostly = training.mean() > 0.5
        if training.any():
            remedy = "new cases may cost more and do worse" if mostly else "they do not judge its answers"
            warnings.warn(
                f"the model was trained on {training.sum()} of these {len(sample)} rows, so {remedy}",
                stacklevel=3,
            )
        widest = (model.stop if base is None else base).replace(confidence=None, tradeoff=None)
        if correction := correction_for(model, sample, widest):
            sample = correction.sample
            training, validation = training[correction.origin], validation[correction.origin]
            if correction.lacks:
                warnings.warn(
                    f"these rows lack {in_words(correction.lacks)}. A Stop that buys those tests for such "
                    "cases may miss its aim",
                    HistoryWarning,
                    stacklevel=3,
                )
        return cls.after_fit(Part.of(model, sample), training & ~mostly, validation)

    @classmethod
    def after_fit(cls, part: Part, training: np.ndarray, validation: np.ndarray) -> "Trial":
        """Leaves out the `training` rows, and judges the `validation` rows as before any refit on them."""
        earlier = part.policy.without_validation_rows()
        refitted = validation & (earlier is not part.policy)
        if not (training | refitted).any():
            return cls(held_out=(part,))
        sides = (~training & ~refitted, part.policy), (refitted, earlier)
        held_out = tuple(part.only(np.flatnonzero(rows), policy) for rows, policy in sides if rows.any())
        return cls(held_out=held_out, own=(part,))

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.held_out + self.own + self.learned

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """[n] of the held-out rows, as are `stakes` and `weights`. Those sum to 1; some may be negative."""
        return np.concatenate([part.rows.labels for part in self.held_out])

    @property
    def labelled(self) -> bool:
        return not np.isnan(self.labels[0])

    @functools.cached_property
    def weights(self) -> np.ndarray:
        return _shares(self.held_out)

    @functools.cached_property
    def stakes(self) -> np.ndarray:
        parts = self.held_out
        return np.concatenate([np.ones(len(p.rows)) if p.stakes is None else p.stakes for p in parts])

    @functools.cached_property
    def _sides(self) -> list[tuple[slice, np.ndarray]]:
        shares = [_shares(parts) for parts in (self.held_out, self.own, self.learned) if parts]
        ends = np.cumsum([len(side) for side in shares])
        return [(slice(end - len(side), end), side) for end, side in zip(ends, shares, strict=True)]

    @property
    def own_rows(self) -> tuple[slice, np.ndarray]:
        """The rows of `parts` that the model's own policy runs on, and their shares."""
        return self._sides[bool(self.own)]

    def mean_bill(self, bills: np.ndarray) -> float:
        """Estimates that of new cases, from a bill for each row of `parts`."""
        means = self._means(bills)
        return means[0] if len(means) == 1 else means[1] + max(0.0, means[0] - means[-1])

    def flatters(self, bills: np.ndarray) -> bool:
        """Whether the held-out policies buy much more than the model, so that it would answer worse."""
        means = self._means(bills)
        if len(means) == 2:
            # A refit moves the confidence that all cases start with, perhaps just past the threshold.
            return means[1] == 0 < means[0]
        return len(means) == 3 and means[2] > _MOST_OUTSPENT * means[1]

    def _means(self, bills: np.ndarray) -> list[float]:
        return [float(shares @ bills[rows]) for rows, shares in self._sides]


def _shares(parts: tuple[Part, ...]) -> np.ndarray:
    weights = np.concatenate([part.rows.weights for part in parts]).astype(np.float64)
    return weights / weights.sum()
