"""What is predicted. A policy's *prediction* is a [K] vector, and only the target knows what it means."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node
from dmp_jax.core.stop import Limits

# A class whose mistakes are free still counts for this share of the dearest, so that its logarithm is finite.
_LEAST_MISS_COST = 1e-3


class Target(Node):
    """A kind of outcome. Its functions are pure. Those for training also take leading axes of cases."""

    def with_error_costs(self, error_costs: Array) -> Self:
        """The target under a model's `error_costs`."""
        return self

    def weighted_for(self, labels: Array, weights: Array) -> Self:
        """A target whose `uncertainty`, `gain` and `risk` count the error costs, scaled to these rows."""
        return self

    def loss(self, prediction: Array, label: Array) -> Array:
        """The negative log-likelihood of the label, to train on."""
        raise NotImplementedError

    def uncertainty(self, prediction: Array) -> Array:
        """What is left to learn, which bounds what any purchase can be expected to gain."""
        raise NotImplementedError

    def gain(self, before: Array, after: Array) -> Array:
        """What a purchase taught: a divergence whose mean is the expected fall in `uncertainty`."""
        raise NotImplementedError

    def risk(self, prediction: Array) -> Array:
        """The expected cost of answering now."""
        raise NotImplementedError

    def confidence(self, prediction: Array) -> Array:
        """What `Stop.confidence` is compared with, from 0 to 1."""
        raise NotImplementedError

    def shown(self, prediction: Array) -> Array:
        """[K] the prediction in the user's terms, as in `Trace.history`."""
        raise NotImplementedError

    def decide(self, prediction: Array, limits: Limits) -> dict[str, Array]:
        """The answer, as fields of `Outcome`."""
        raise NotImplementedError


class Classes(Target):
    """One of K classes. A prediction is their logits, and a label is a class's index.

    Attributes:
        error_costs: [K, K] the cost of each [truth, prediction]; None if every mistake costs 1.
        miss_costs: [K] what a mistake on each class costs beyond the right answer, with a mean of 1 over
            the rows; None if they count alike.
    """

    error_costs: Array = None
    miss_costs: Array = None

    def with_error_costs(self, error_costs: Array) -> Self:
        return self.replace(error_costs=error_costs)

    def weighted_for(self, labels: Array, weights: Array) -> Self:
        regret = (self.error_costs - self.error_costs.min(axis=1, keepdims=True)).sum(axis=1)
        regret = np.maximum(regret, _LEAST_MISS_COST * regret.max())
        return type(self)(miss_costs=(regret / np.mean(regret[labels] * weights)).astype(np.float32))

    def loss(self, prediction: Array, label: Array) -> Array:
        is_label = jnp.arange(prediction.shape[-1]) == jnp.asarray(label)[..., None]
        return -jnp.sum(jnp.where(is_label, jax.nn.log_softmax(prediction), 0.0), axis=-1)

    def uncertainty(self, prediction: Array) -> Array:
        """Without `miss_costs`, Shannon's entropy in nats."""
        cost, log_probs = self._weighted(prediction)
        return -cost * jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)

    def gain(self, before: Array, after: Array) -> Array:
        (_, old), (cost, new) = self._weighted(before), self._weighted(after)
        return jnp.maximum(cost * jnp.sum(jnp.exp(new) * (new - old), axis=-1), 0)

    def risk(self, prediction: Array) -> Array:
        cost, log_probs = self._weighted(prediction)
        return -cost * jnp.expm1(log_probs.max(axis=-1))

    def confidence(self, prediction: Array) -> Array:
        return self.shown(prediction).max()

    def shown(self, prediction: Array) -> Array:
        return jax.nn.softmax(prediction)

    def decide(self, prediction: Array, limits: Limits) -> dict[str, Array]:
        """The class of least expected cost, unless `Stop.positive` reaches its threshold."""
        probs, positive = self.shown(prediction), limits.positive
        risks = jnp.where(jnp.arange(len(probs)) == positive, jnp.inf, self._risks(probs))
        named = (positive >= 0) & (probs[positive] >= limits.threshold)
        answer = jnp.where(named, positive, jnp.argmin(risks)).astype(jnp.int32)
        doubt = jnp.where(positive >= 0, probs[positive], 1 - probs[answer])
        return {"class_index": answer, "probs": probs, "referred": ~named & (doubt > limits.refer_above)}

    def _risks(self, probs: Array) -> Array:
        if self.error_costs is None:
            return 1 - probs
        return jnp.matmul(probs, self.error_costs, precision="highest")

    def _weighted(self, prediction: Array) -> tuple[Array, Array]:
        """The expected miss cost, and the classes' log-probabilities when each is weighted by its own."""
        log_probs = jax.nn.log_softmax(prediction)
        if self.miss_costs is None:
            return 1.0, log_probs
        weighted = log_probs + jnp.log(self.miss_costs)
        total = jax.nn.logsumexp(weighted, axis=-1)
        return jnp.exp(total), weighted - total[..., None]
