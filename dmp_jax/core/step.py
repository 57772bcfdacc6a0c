"""The one transition: `propose` a purchase, `order` it, and `receive` its result.

Everything here is pure and written for one case: batch it with `vmap` and loop it with `lax.scan`. `step`
composes the three. Code that must wait for its values calls `request`, which is the first two, and `receive`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from dmp_jax.core.case import Case, Clock, Outcome, Proposal
from dmp_jax.core.catalog import Catalog, Values
from dmp_jax.core.money import UNLIMITED
from dmp_jax.core.node import Array, select
from dmp_jax.core.offer import Terms, find_terms, make_offer, offer_on
from dmp_jax.core.policy import Advice, Evidence, Offer, Policy
from dmp_jax.core.stop import Limits, Reason
from dmp_jax.core.target import Extent


def begin(policy: Policy, catalog: Catalog, limits: Limits, values: Values, *, known: Array = None) -> Case:
    """Opens a case, holding the free modalities and the [F] features `known` beforehand."""
    book, count, reveals = catalog.book, catalog.num_modalities, jnp.asarray(catalog.reveals, jnp.float32)
    costless = jnp.asarray(book.costless)
    given = jnp.zeros(count, bool) if known is None else reveals @ (~known).astype(jnp.float32) == 0

    def with_needs(modalities: Array) -> Array:
        met = book.needed(jnp.concatenate([modalities | given, costless[count:]]), True)
        return modalities & jnp.all(met, axis=1)

    free = with_needs(costless[:count] & ~limits.forbidden)
    taken = with_needs(free & values.available)
    held = taken.astype(jnp.float32) @ reveals > 0
    held = held if known is None else held | known
    nothing, zero = jnp.full(catalog.max_steps, -1, jnp.int32), jnp.int32(0)
    return Case(
        state=policy.start(_evidence(values, held, held, taken | given, -1)),
        settled=jnp.concatenate([taken | given, costless[count:]]),
        ruled_out=limits.forbidden | (free & ~values.available & ~given),
        held=held,
        spent=zero,
        order=nothing,
        round=nothing,
        queue=jnp.zeros(count, jnp.int32),
        clock=Clock(rounds=zero, elapsed=zero, wait=zero, sent=jnp.bool_(False)),
        reason=jnp.int32(Reason.OPEN),
    )


def free_to_take(catalog: Catalog, limits: Limits, case: Case) -> Array:
    """[M] what `begin` would have taken as well, had it been given the values."""
    book = catalog.book
    unheld = book.costless[: catalog.num_modalities] & ~case.acquired & ~limits.forbidden
    return unheld & book.needed(case.settled, True).all(axis=1)


# Work that few cases need stands in loops that run once or never. XLA would hoist it out, and always do it.
@set_xla_metadata(_xla_disable_loop_instr_hoisting=True)
def propose(policy: Policy, catalog: Catalog, limits: Limits, case: Case, index: Array) -> Proposal:
    """Turns the policy's advice into the best legal purchase, or a reason to order nothing more."""
    terms = find_terms(catalog, limits, case, index)
    offer = offer_on(terms, catalog, limits, case, index)
    advice = policy.advise(case.state, offer)
    required = offer.legal & limits.required
    obliged = required.any()
    wanted = offer.legal & (advice.scores > -jnp.inf)  # False for NaN too
    goal = _first_highest(jnp.where(obliged, required, jnp.where(wanted, advice.scores, -jnp.inf)))
    path = jnp.append(jnp.asarray(catalog.needs)[goal], goal).astype(jnp.int32)
    modality = path[jnp.argmax(terms.ready.at[path].get(mode="fill", fill_value=False))]

    in_round = limits.in_rounds & offer.pending.any()
    confidence = _confidence(policy, catalog, limits, case, offer, advice, ~obliged & ~in_round)
    overruled = obliged | limits.exhaust
    worth = jnp.where(overruled, jnp.inf, advice.worth).astype(jnp.float32)
    unwilling = (advice.stop & ~overruled) | (worth < limits.tradeoff) | ~wanted.any()
    if not offer.sequential:
        unwilling |= in_round & _round_is_full(terms, limits, case, offer, advice, modality)
    # Nothing else may take the money of a required modality that waits for its prerequisite.
    held_up = jnp.any(
        limits.required & ~case.acquired & catalog.book.needed(offer.pending, False).any(axis=1)
    )
    unwilling |= held_up
    failed = jnp.isnan(confidence) | (jnp.isnan(advice.worth) & ~wanted.any())

    reason = jnp.where(unwilling & ~obliged, Reason.NOT_WORTH_IT, Reason.OPEN)
    reason = jnp.where(confidence >= limits.confidence, Reason.CONFIDENT, reason)
    extra, explores = _extra(terms, limits, case, offer, in_round)
    explores &= (reason != Reason.OPEN) & ~held_up
    modality, reason = jnp.where(explores, extra, modality), jnp.where(explores, Reason.OPEN, reason)
    reason = jnp.where(offer.legal.any(), jnp.where(failed, Reason.FAILED, reason), terms.dead_end)
    return Proposal(modality=modality, reason=reason.astype(jnp.int32), confidence=confidence, worth=worth)


def order(catalog: Catalog, limits: Limits, case: Case, proposal: Proposal) -> Case:
    """Adds a proposed modality to the round. A refusal sends the round or, if it is empty, stops the case."""
    chosen = jnp.arange(catalog.num_modalities) == proposal.modality
    # A purchase with no delay goes ahead of the round, which is then planned afresh in its light.
    instant = limits.in_rounds & (catalog.book.waits_given(case.settled)[proposal.modality] == 0)
    queue = jnp.where(instant, chosen, case.queue + chosen * (case.queue.max() + 1))
    going_on, waiting = proposal.reason == Reason.OPEN, case.pending.any()
    return case.replace(
        queue=jnp.where(going_on, queue, case.queue),
        clock=case.clock.replace(sent=jnp.where(going_on, instant | ~limits.in_rounds, waiting)),
        reason=jnp.where(waiting, case.reason, proposal.reason),
    )


def receive(
    policy: Policy,
    catalog: Catalog,
    limits: Limits,
    case: Case,
    values: Values,
    modality: Array,
    index: Array,
    *,
    billed: Array = None,
) -> Case:
    """Takes a modality's result as purchase `index`, from 0, or rules it out if it is not `available`.

    By default only a result is `billed`. One for a modality that was ruled out is late, and takes no time.
    """
    arrived = jnp.asarray(values.available)[modality]
    declined = _account(catalog, limits, case, modality, index, False, False if billed is None else billed)
    bought = _take(policy, catalog, limits, case, values, modality, index, True if billed is None else billed)
    return select(arrived, bought, declined)


def request(
    policy: Policy, catalog: Catalog, limits: Limits, case: Case, index: Array
) -> tuple[Case, Proposal]:
    """Proposes and orders until a round is sent or the case stops. The proposal names what is due first."""
    return _search(policy, catalog, limits, case, index, jnp.ones(catalog.num_modalities, bool))


def step(
    policy: Policy, catalog: Catalog, limits: Limits, case: Case, values: Values, index: Array
) -> tuple[Case, Proposal]:
    """Makes purchase number `index`, from 0, or stops the case. A stopped case comes back unchanged.

    A round takes a step for each of its results, and the policy is not asked again until all are in.

    Returns:
        The case, and the last proposal. That carries the highest confidence and the lowest worth of all
        the step's attempts, since any of them could have stopped the case.
    """
    case, proposal = choose(policy, catalog, limits, case, values, index)
    bought = buy(policy, catalog, limits, case, values, proposal, index)
    return select(case.reason == Reason.OPEN, bought, case), proposal


def choose(
    policy: Policy, catalog: Catalog, limits: Limits, case: Case, values: Values, index: Array
) -> tuple[Case, Proposal]:
    """The first half of `step`: names a purchase that the row has a result for, or stops the case."""
    return _search(policy, catalog, limits, case, index, jnp.asarray(values.available))


def buy(
    policy: Policy,
    catalog: Catalog,
    limits: Limits,
    case: Case,
    values: Values,
    chosen: Proposal,
    index: Array,
) -> Case:
    """The second half of `step`, for a case that `choose` left open."""
    return _take(policy, catalog, limits, case, values, chosen.modality, index, True)


def rollout(
    policy: Policy,
    catalog: Catalog,
    limits: Limits,
    values: Values,
    *,
    known: Array = None,
    steps: int | None = None,
    record: Callable[[Case], Any] = lambda case: None,
) -> tuple[Case, Any]:
    """Runs a case to its end in one masked scan.

    Args:
        policy: what advises.
        catalog: what is for sale.
        limits: when to stop.
        values: the case's row.
        known: [F] features held from the start, unbilled.
        steps: the scan's length, if less than `catalog.max_steps` will do.
        record: what to keep of the case at the start and after each step.

    Returns:
        The final case, and the records stacked to [steps + 1, ...]. Record t is a state that the case
        really reached if `t <= case.purchases`; later ones repeat the last.
    """

    def advance(case: Case, index: Array) -> tuple[Case, Any]:
        case, _ = step(policy, catalog, limits, case, values, index)
        return case, record(case)

    first = begin(policy, catalog, limits, values, known=known)
    indices = jnp.arange(catalog.max_steps if steps is None else steps, dtype=jnp.int32)
    last, records = jax.lax.scan(advance, first, indices)
    return last, jax.tree.map(lambda a, rest: jnp.concatenate([a[None], rest]), record(first), records)


def current_probs(policy: Policy, catalog: Catalog, limits: Limits, case: Case) -> Array:
    """The prediction that `confidence` tests, as the target shows it."""
    offer, dead_end = make_offer(catalog, limits, case, case.purchases)
    logits = policy.advise(case.state, offer).logits
    prediction = policy.classify(case.state, offer) if logits is None else logits
    return catalog.target.shown(prediction, limits, _extent(catalog, case, offer, dead_end))


def finish(policy: Policy, catalog: Catalog, limits: Limits, case: Case, error_costs: Array) -> Outcome:
    """Classifies a case from what it holds, whether or not it has stopped."""
    offer, dead_end = make_offer(catalog, limits, case, case.purchases)
    target, prediction = catalog.target.with_error_costs(error_costs), policy.classify(case.state, offer)
    can_go_on = offer.legal.any() | case.pending.any()
    reason = jnp.where((case.reason == Reason.OPEN) & ~can_go_on, dead_end, case.reason)
    guide = None if type(policy).classify is Policy.classify else policy.advise(case.state, offer).logits
    return Outcome(
        **target.decide(prediction, limits, _extent(catalog, case, offer, dead_end)),
        stopped_at=None if guide is None else target.confidence(guide),
        spent=case.spent,
        order=case.order,
        round=case.round,
        elapsed=case.clock.elapsed + case.clock.wait,
        acquired=case.acquired,
        declined=case.ruled_out & ~limits.forbidden,
        explored=jnp.any(limits.extras > 0),
        reason=jnp.where(jnp.isnan(target.confidence(prediction)), Reason.FAILED.value, reason),
    )


def _extent(catalog: Catalog, case: Case, offer: Offer, dead_end: Array) -> Extent:
    return Extent(
        jnp.sum(case.acquired & ~catalog.book.free), ~offer.legal.any() & (dead_end == Reason.BUDGET)
    )


def _first_highest(scores: Array) -> Array:
    """The `argmax` of scores that hold no NaN. Two plain reductions are several times quicker on a CPU."""
    places = jnp.arange(len(scores), dtype=jnp.float32)
    return jnp.min(jnp.where(scores == scores.max(), places, len(scores) - 1)).astype(jnp.int32)


def _evidence(values: Values, held: Array, new: Array, acquired: Array, modality: Array) -> Evidence:
    present = held & values.present
    return Evidence(
        features=jnp.where(present, values.features, 0.0),
        held=held,
        present=present,
        new=new,
        acquired=acquired,
        modality=jnp.asarray(modality, jnp.int32),
    )


def _confidence(
    policy: Policy, catalog: Catalog, limits: Limits, case: Case, offer: Offer, advice: Advice, tested: Array
) -> Array:
    untested = jnp.float32(-jnp.inf)
    if advice.logits is not None:
        return jnp.where(tested, catalog.target.confidence(advice.logits), untested).astype(jnp.float32)

    def classify(_: Any) -> tuple[Array, Array]:
        return False, catalog.target.confidence(policy.classify(case.state, offer)).astype(jnp.float32)

    # Under `vmap` a `cond` runs for every batch. A loop is skipped when no case of the batch needs it.
    needed = tested & (limits.confidence < jnp.inf) & offer.legal.any()
    return jax.lax.while_loop(lambda state: state[0], classify, (needed, jnp.where(tested, 0, untested)))[1]


def _extra(terms: Terms, limits: Limits, case: Case, offer: Offer, in_round: Array) -> tuple[Array, Array]:
    """What a case that explores would buy once the policy wants no more, and whether there is such a thing.

    It joins a round only if no later one could hold it, so that the policy has first call on the money.
    """
    count, ranks = len(offer.legal), limits.extras * (offer.legal & terms.ready)
    if not offer.sequential:
        ranks *= ~in_round | ((terms.wait > 0) & (_later_rounds(terms, limits, case, offer) <= 0))
    best = jnp.max(ranks * count + jnp.arange(count, dtype=jnp.int32))
    return best % count, best >= count


def _later_rounds(terms: Terms, limits: Limits, case: Case, offer: Offer) -> Array:
    """[M] how many rounds after this one could hold each modality."""
    time_after = limits.deadline - case.clock.elapsed - jnp.max(terms.wait * case.pending)
    in_time = jnp.where(limits.deadline == UNLIMITED, jnp.inf, time_after // jnp.maximum(terms.wait, 1))
    return jnp.minimum(offer.rounds_left - 1, in_time)


def _round_is_full(
    terms: Terms, limits: Limits, case: Case, offer: Offer, advice: Advice, modality: Array
) -> Array:
    """Whether to leave this modality to a later round. It never is if no later round could hold it."""
    later = _later_rounds(terms, limits, case, offer)[modality]
    if advice.wait is not None:
        return advice.wait & (later > 0)
    ordered = case.pending.sum()
    steps_after = jnp.minimum(offer.steps_left - ordered, offer.legal.sum())
    money_after = jnp.where(limits.budget == UNLIMITED, jnp.inf, limits.budget - case.spent - terms.reserved)
    return (later > 0) & ((ordered * later >= steps_after) | (terms.reserved * later >= money_after))


def _search(
    policy: Policy, catalog: Catalog, limits: Limits, case: Case, index: Array, available: Array
) -> tuple[Case, Proposal]:
    """Goes on until the result that is due first is one of the [M] `available`, or the case has stopped."""
    # Choices carry no gradient. Saying so lets reverse mode pass by this loop.
    policy, catalog, limits, state = jax.lax.stop_gradient((policy, catalog, limits, case.state))

    def first(case: Case) -> Array:
        # A plain minimum is several times quicker than `argmin` on a CPU.
        count = catalog.num_modalities
        return jnp.min(jnp.where(case.pending, case.queue * count + jnp.arange(count), UNLIMITED)) % count

    def unfinished(search: tuple[Case, Proposal]) -> Array:
        case, proposal = search
        return (case.reason == Reason.OPEN) & ~(case.clock.sent & available[proposal.modality])

    def attempt(search: tuple[Case, Proposal]) -> tuple[Case, Proposal]:
        case, earlier = search
        case = select(
            case.clock.sent, _account(catalog, limits, case, earlier.modality, index, False, False), case
        )
        proposal = propose(policy, catalog, limits, case.replace(state=state), index)
        ordered, modality = order(catalog, limits, case, proposal), proposal.modality
        if limits.rounds is not None:
            # The rest of a round that has been sent is awaited first.
            ordered, proposal = select(case.clock.sent, (case, earlier), (ordered, proposal))
            modality = first(ordered)
        return ordered, Proposal(
            modality=modality,
            reason=ordered.reason,
            confidence=jnp.maximum(proposal.confidence, earlier.confidence),
            worth=jnp.minimum(proposal.worth, earlier.worth),
        )

    untried = Proposal(
        modality=first(case), reason=case.reason, confidence=jnp.float32(-jnp.inf), worth=jnp.float32(jnp.inf)
    )
    found, proposal = jax.lax.while_loop(unfinished, attempt, (case.replace(state=None), untried))
    return found.replace(state=case.state), proposal


def _take(
    policy: Policy,
    catalog: Catalog,
    limits: Limits,
    case: Case,
    values: Values,
    modality: Array,
    index: Array,
    billed: Array,
) -> Case:
    """Accounts for a result that has arrived, and shows it to the policy."""
    new = jnp.asarray(catalog.reveals)[modality] & ~case.held
    case = _account(catalog, limits, case, modality, index, True, billed).replace(held=case.held | new)
    evidence = _evidence(values, case.held, new, case.acquired, modality)
    return case.replace(state=policy.observe(case.state, evidence, index + 1))


def _account(
    catalog: Catalog, limits: Limits, case: Case, modality: Array, index: Array, arrived: bool, billed: Array
) -> Case:
    """Takes a modality off the queue, and keeps the bill and the clock."""
    book, clock = catalog.book, case.clock
    is_it = jnp.arange(book.num_items) == modality
    chosen, due = is_it[: catalog.num_modalities], book.due(case.settled, modality) & billed
    settled = case.settled | jnp.where(is_it, arrived, due)
    queue = jnp.where(chosen, 0, case.queue)
    ended = ~limits.in_rounds | ~jnp.any(queue > 0)
    # Outside rounds a declined attempt takes no time, and a late result has had its round already.
    timed = jnp.where(limits.in_rounds, ~case.ruled_out[modality], arrived)
    wait = jnp.maximum(clock.wait, book.waits_given(case.settled)[modality] * timed)
    after = Clock(
        rounds=clock.rounds + (wait > 0), elapsed=clock.elapsed + wait, wait=0 * wait, sent=jnp.bool_(False)
    )
    case = case.replace(
        settled=jnp.where(ended, book.carried_over(settled), settled),
        ruled_out=jnp.where(chosen, not arrived, case.ruled_out),
        spent=case.spent + book.bill(due),
        queue=queue,
        clock=select(ended, after, clock.replace(wait=wait)),
    )
    if not arrived:
        return case
    slot = jnp.arange(catalog.max_steps) == index
    return case.replace(
        order=jnp.where(slot, modality, case.order),
        round=jnp.where(slot & (wait > 0), clock.rounds, case.round),
    )
