"""DMP's network and losses against plain NumPy, written case by case from the paper's equations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_softmax, softmax

import dmp_jax as dmp
from dmp_jax.core.node import take
from dmp_jax.functional import prepare
from dmp_jax.methods.dmp import losses
from dmp_jax.methods.dmp.rollouts import draw_perturbations, roll_out
from support import blobs

GROUP, PRICES, K, M = np.array([0, 0, 1, 2, 2, 3]), np.array([2, 1, 3, 4.0]), 3, 4
X, Y = blobs(40)
PENALTY, CONFIDENCE, ROWS = 0.3, 0.6, 16


@functools.cache
def make_task():
    weights = np.random.default_rng(0).uniform(0.2, 2, len(Y))
    modalities = dmp.Modalities.from_groups(GROUP, PRICES)
    return prepare(jax.random.key(0), X, Y, modalities, validation=(X, Y), sample_weight=weights)


def random_policy(objective, width=8):
    policy = dmp.DMP(objective=objective, width=width).init(jax.random.key(0), make_task())
    rng = np.random.default_rng(1)
    policy = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32) * 0.6, policy)
    # Head 0 is the same for every case, so it must not be confident.
    policy.params["head_bias"][0, :K] -= heads(policy, X[0], [])[0]
    return policy


def heads(policy, row, order):
    """The class logits and modality scores after buying `order`."""
    p = jax.tree.map(np.float64, policy.params)
    width = len(p["shared"])
    (wi, wf, wc, wo), (ri, rf, rc, ro), (bi, bf, bc, bo) = (
        np.split(p[name], 4, axis=-1) for name in ("kernel", "recurrent", "bias")
    )
    c, h, outputs = np.zeros(width), np.zeros(width), []
    for modality in [-1, *order]:
        shown = np.equal(GROUP, modality)
        x = np.concatenate([row * shown, shown])
        i = expit(x @ wi + h @ ri + p["peepholes"][0] * c + bi)
        f = expit(x @ wf + h @ rf + p["peepholes"][1] * c + bf)
        c = f * c + i * np.tanh(x @ wc + h @ rc + bc)
        h = expit(x @ wo + h @ ro + p["peepholes"][2] * c + bo) * np.tanh(c)
        outputs.append(h)
    weights = own_weights(policy, len(order))
    weights[-width:] += p["shared"]
    return np.split(np.concatenate(outputs) @ weights + p["head_bias"][len(order)], [K])


def own_weights(policy, step):
    own = np.float64(policy.params["own"]).reshape(M + 1, -1, M + 1, K + M)
    return np.concatenate(own[: step + 1, :, step]) / (step + 1)


def order_of(policy, row, confidence=np.inf):
    order = []
    while len(order) < M:
        logits, scores = heads(policy, row, order)
        if softmax(logits).max() >= confidence:
            break
        scores = np.logaddexp(0, scores) / PRICES if policy.scores_gain else scores
        scores[order] = -np.inf
        order.append(int(np.argmax(scores if order else -PRICES)))
    return order


def blend(policy, row, order):
    """G and X̂G."""
    scores = heads(policy, row, order)[1]
    scores[order] = -np.inf
    columns = np.stack([row * np.equal(GROUP, m) for m in range(M)], axis=1)
    return softmax(scores), columns @ softmax(scores)


def paper_term(policy, i, order, step, label_loss):
    row = make_task().train.features[i]
    choice, mixed = blend(policy, row, order[:step])
    distance = np.sum((mixed - row * np.equal(GROUP, order[step - 1])) ** 2)
    return -distance / 2 * (1 + label_loss) + PENALTY * np.sum((PRICES / PRICES.mean() * choice) ** 2)


def neighbour_term(policy, i, order, step, label_loss):
    rows, labels = make_task().train.features, make_task().train.labels
    choice, mixed = blend(policy, rows[i], order[:step])
    total = 0.1 * np.mean(PRICES / PRICES.mean() * choice)
    for n in np.argsort(np.linalg.norm(rows - rows[i], axis=1))[1:4]:
        if step < len(theirs := order_of(policy, rows[n], CONFIDENCE)):
            gap = np.sum((blend(policy, rows[n], theirs[:step])[1] - mixed) ** 2)
            total += 0.001 * (gap if labels[n] == labels[i] else -gap) / 3
    return total


def gain_term(policy, i, order, step, label_loss):
    row, label = make_task().train.features[i], make_task().train.labels[i]
    logits, scores = heads(policy, row, order[:step])
    entropy = -softmax(logits) @ log_softmax(logits)
    total = 0
    for m in [max(set(range(M)) - set(order[:step])), *order[step : step + 1]]:
        gain = label_loss + log_softmax(heads(policy, row, [*order[:step], m])[0])[label]
        total += (np.logaddexp(0, scores[m]) * entropy - gain) ** 2 / (entropy + 0.1) / 2
    return total


def last_eligible(key, eligible):
    return jnp.where(eligible, jnp.arange(M), -1).max(axis=-1)[:, None]


@pytest.mark.parametrize("width", [8, 5], ids=["head sums kept", "outputs kept"])
def test_the_pursuit_follows_the_equations(width):
    task, policy = make_task(), random_policy("paper", width)
    trace = dmp.pursue(task.model(policy), X[:ROWS], history=True)
    assert len(set(trace.bought)) > 1
    for row, order, history in zip(task.train.features, trace.order, trace.history, strict=False):
        assert order.tolist() == order_of(policy, row)
        expected = [softmax(heads(policy, row, order[:step])[0]) for step in range(M + 1)]
        assert_allclose(history, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("objective", "term"), [("paper", paper_term), ("neighbours", neighbour_term), ("gain", gain_term)]
)
def test_the_loss_follows_the_equations(objective, term, monkeypatch):
    monkeypatch.setattr(losses, "draw_candidates", last_eligible)
    task, policy = make_task(), random_policy(objective)
    expected, lengths = 0, set()
    for i, (row, label) in enumerate(zip(task.train.features[:ROWS], Y, strict=False)):
        order = order_of(policy, row, CONFIDENCE)
        lengths.add(len(order))
        with_term = range(min(len(order) + 1, M)) if objective == "gain" else range(1, len(order))
        for step in range(len(order) + 1):
            label_loss = -log_softmax(heads(policy, row, order[:step])[0])[label]
            extra = term(policy, i, order, step, label_loss) if step in with_term else 0
            expected += task.train.weights[i] * (label_loss + extra) / ROWS
    for step in range(M + 1):
        squares = np.sum(own_weights(policy, step) ** 2) + np.sum(policy.params["shared"] ** 2)
        expected += PENALTY * squares / len(Y)
    assert len(lengths) > 1, "some cases must stop early, and so add no more loss"

    limits = task.limits.replace(confidence=np.float32(CONFIDENCE))
    settings = losses.LossSettings(objective=objective, penalty=PENALTY, limits=limits, num_rows=len(Y))
    value = jax.jit(losses.batch_loss)(
        policy, task, jax.random.key(0), take(task.train, slice(ROWS)), settings
    )
    assert_allclose(value, expected, rtol=1e-5)


def test_candidates_are_drawn_evenly_from_the_eligible():
    eligible = np.broadcast_to(np.array([[0, 1, 1, 0, 1, 1, 1], [0] * 7], bool)[:, None], (2, 2000, 7))
    some, none = np.asarray(jax.jit(losses.draw_candidates)(jax.random.key(0), eligible))
    assert_allclose(np.bincount(some.ravel()) / some.size, eligible[0, 0] / 5, atol=0.02)
    assert np.all(none == -1)


def test_training_meets_declined_and_known_modalities():
    task, policy = make_task(), random_policy("paper")

    @jax.jit
    def rollouts_of(policy, task, values):
        return roll_out(
            policy, task, task.limits, values, draw_perturbations(jax.random.key(0), policy, task, 2000)
        )

    rollouts = jax.device_get(rollouts_of(policy, task, take(task.train.values, np.arange(2000) % 40)))
    started_empty, declined = ~rollouts.held[0].any(axis=1), ~rollouts.acquired[-1, :, 1]
    assert 0.05 < declined.mean() < 0.15
    assert 0.05 < 1 - started_empty.mean() < 0.15
    assert_array_equal(rollouts.order[0, started_empty & ~declined], 1)
    assert np.mean(rollouts.order[0, declined] == 0) > 0.6
