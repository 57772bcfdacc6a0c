"""Cascade: ask the cheapest model first, and a dearer one only while the answer is in doubt."""

import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array
from dmp_jax.core.policy import Advice, Evidence, Offer, Policy
from dmp_jax.methods.predictions import Predictions, find_predictions
from dmp_jax.methods.subset_network import SubsetNetwork, SubsetTrainer
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Method, Task


class CascadePolicy(Policy):
    """Buys its stages from the cheapest up, and answers as the best prediction that it holds.

    Attributes:
        predictions: None if no modality is one.
        losses: [M] each prediction's; infinite for the other modalities.
        network: answers while no prediction is held.
    """

    predictions: Predictions | None
    losses: Array
    network: SubsetNetwork

    def advise(self, state: Evidence, offer: Offer) -> Advice:
        logits, cheapest = self.network.logits(state), 1 / (1 + offer.prices / (offer.prices.max() + 1e-30))
        if self.predictions is None:
            return Advice(logits=logits, scores=cheapest)
        log_probs, held = self.predictions.read(state.features, state.present)
        best_held = jnp.min(jnp.where(held, self.predictions.losses, jnp.inf))
        better = self.losses < jnp.min(jnp.where(offer.pending, self.losses, best_held), initial=best_held)
        return Advice(
            logits=jnp.where(held.any(), self.predictions.trusted(log_probs, held), logits),
            scores=cheapest + better,
            stop=~jnp.any(better & offer.legal),
        )


class Cascade(Method):
    """Asks models in order of price, until `Stop.confidence` is reached, and trusts the best one asked.

    It finds the modalities that are predictions by itself, and passes over any that is no better than one
    that it holds. In a table with none, it buys every modality from the cheapest up.
    """

    scaling = "rank"

    def fit(self, key: Array, task: Task) -> Policy:
        predictions, losses = find_predictions(task), np.full(task.catalog.num_modalities, np.inf, np.float32)
        if predictions is not None:
            losses[predictions.modalities] = predictions.losses
        return CascadePolicy(
            predictions=predictions, losses=losses, network=SubsetTrainer(generator(key), task).train()
        )
