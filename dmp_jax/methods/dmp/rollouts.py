"""The rollouts that DMP learns from. A few are perturbed, so that it meets declined and known values."""

import jax
import jax.numpy as jnp

from dmp_jax.core.catalog import Catalog, Values
from dmp_jax.core.node import Array, Node
from dmp_jax.core.policy import Advice, Evidence, Offer, Policy
from dmp_jax.core.step import Case, make_offer, rollout
from dmp_jax.core.stop import Limits
from dmp_jax.methods.dmp.network import Memory
from dmp_jax.methods.dmp.policy import DMPPolicy
from dmp_jax.training.task import Task

# The shares of training cases that lose their initial modality, and that start with known values.
_DECLINED_SHARE = 0.1
_KNOWN_SHARE = 0.1
# The chance of a random purchase at each step. Gain can be measured only for what the class heads can read.
_EXPLORATION = 0.15
# The share of training cases that start with the cheapest modality, so that both starts are learned.
_CHEAPEST_SHARE = 0.3


class Perturbations(Node):
    """How each of B training cases departs from an ordinary one.

    Attributes:
        declined: [B, M] modalities that cannot be had.
        known: [B, F] features held from the start.
        forced: [B, S] the modality to buy at each step, whatever the policy advises; -1 for none.
    """

    declined: Array
    known: Array
    forced: Array


class DMPRollouts(Node):
    """B cases at the start and after each step, S states in all. A stopped case repeats its last state.

    Attributes:
        reached: [S, B] whether the case got this far.
        held: [S, B, F].
        acquired: [S, B, M].
        prices: [S, B, M] as offered in that state.
        outputs: [S, B, K + M] from the heads, without gradient.
        order: [S - 1, B] the purchase that followed each state, or -1.
    """

    reached: Array
    held: Array
    acquired: Array
    prices: Array
    outputs: Array
    order: Array

    @property
    def new(self) -> Array:
        """[S, B, F] the features that each step revealed."""
        return jnp.concatenate([self.held[:1], self.held[1:] & ~self.held[:-1]])


class _Exploring(Policy):
    """Follows `policy`, except at the steps where a purchase is forced."""

    policy: DMPPolicy
    forced: Array

    def start(self, evidence: Evidence) -> Memory:
        return self.policy.start(evidence)

    def observe(self, state: Memory, evidence: Evidence, step: Array) -> Memory:
        return self.policy.observe(state, evidence, step)

    def advise(self, state: Memory, offer: Offer) -> Advice:
        advice = self.policy.advise(state, offer)
        is_forced = jnp.arange(len(advice.scores)) == self.forced[offer.step]
        return advice.replace(scores=jnp.where(is_forced, jnp.inf, advice.scores))


def _usual_initial(policy: DMPPolicy, catalog: Catalog) -> Array:
    """The first purchase of a case that holds nothing."""
    if policy.initial is not None:
        return policy.initial
    prices = catalog.book.full_prices
    blank = policy.apply("advance", policy.apply("blank"), jnp.zeros(2 * catalog.num_features), 0)
    return jnp.argmax(policy.first_scores(blank.outputs[policy.num_classes :], prices, prices > 0))


def draw_perturbations(key: Array, policy: DMPPolicy, task: Task, num_rows: int) -> Perturbations:
    """Declines the initial modality and some others in a few cases, and hands a few others known values."""
    catalog, encoder = task.catalog, task.blank.encoder
    count, columns = encoder.members.shape
    sizes = [1, 1, 1, count, columns, policy.horizon + 1]
    draws = jax.random.uniform(key, (num_rows, sum(sizes)))
    kind, share, coin, by_modality, by_column, by_step = jnp.split(
        draws, [sum(sizes[:i]) for i in range(1, len(sizes))], axis=1
    )
    chosen = by_modality < share

    initial = jnp.arange(count) == _usual_initial(policy, catalog)

    whole_modalities = chosen.astype(jnp.float32) @ jnp.asarray(catalog.reveals, jnp.float32) > 0
    known = jnp.where(coin < 0.5, whole_modalities, (by_column < share)[:, encoder.source])
    exploring = policy.scores_gain & (by_step < _EXPLORATION)
    forced = jnp.where(exploring, (by_step / _EXPLORATION * count).astype(jnp.int32), -1)
    if policy.chooses_first and policy.initial is None:
        cheapest = _usual_initial(policy.replace(chooses_first=False), catalog)
        ordinary = (kind >= _DECLINED_SHARE) & (kind <= 1 - _KNOWN_SHARE) & ~exploring[:, :1]
        forced = forced.at[:, :1].set(
            jnp.where(ordinary & (share < _CHEAPEST_SHARE), cheapest, forced[:, :1])
        )
    return Perturbations(
        declined=(kind < _DECLINED_SHARE) & (initial | (chosen & (coin < 0.5))),
        known=(kind > 1 - _KNOWN_SHARE) & known,
        forced=forced,
    )


def roll_out(
    policy: DMPPolicy, task: Task, limits: Limits, values: Values, perturbations: Perturbations | None = None
) -> DMPRollouts:
    """Runs B cases to their ends."""
    # DMP learns one purchase at a time, so the rules of rounds need not be compiled.
    policy, catalog, limits = jax.lax.stop_gradient(policy), task.catalog, limits.replace(rounds=None)

    def one(values: Values, perturbations: Perturbations | None) -> DMPRollouts:
        acting: Policy = policy
        rules, known = limits, None
        if perturbations is not None:
            acting = _Exploring(policy=policy, forced=perturbations.forced)
            # Forbidding leads to the same purchases as declining, without the second attempt.
            rules, known = (
                limits.replace(forbidden=limits.forbidden | perturbations.declined),
                perturbations.known,
            )

        def record(case: Case) -> tuple[Array, ...]:
            offer, _ = make_offer(catalog, rules, case, case.purchases)
            return case.held, case.acquired, offer.prices, case.state.outputs

        last, (held, acquired, prices, outputs) = rollout(
            acting, catalog, rules, values, known=known, steps=policy.horizon, record=record
        )
        return DMPRollouts(
            reached=jnp.arange(policy.horizon + 1) <= last.purchases,
            held=held,
            acquired=acquired,
            prices=prices,
            outputs=outputs,
            order=last.order[: policy.horizon],
        )

    return jax.vmap(one, out_axes=1)(values, perturbations)
