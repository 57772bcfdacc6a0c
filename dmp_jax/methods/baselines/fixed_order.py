"""FixedOrder: forward selection by gain per price, and trees for each prefix."""

import numpy as np

from dmp_jax.core.catalog import revealed
from dmp_jax.core.node import Array, concatenate, take
from dmp_jax.core.policy import Policy
from dmp_jax.methods.baselines.checks import check_size
from dmp_jax.methods.baselines.prefixes import MAX_CLASSES, Table, as_table, fit_prefixes
from dmp_jax.methods.forest import GrownForest
from dmp_jax.methods.selection import Basket, Chooser, forward_order, rate
from dmp_jax.methods.settings import check_whole
from dmp_jax.methods.subset_network import SubsetTrainer, sample_rows, subset_loss
from dmp_jax.training.splits import generator
from dmp_jax.training.task import Method, Task

# About how many subsets the network scores in the whole forward selection.
_MEASUREMENTS = 1000
# On fewer training rows, forests are too noisy to overrule the network.
_FEWEST_ROWS = 1000
# A trial forest is small, as each candidate needs one: its most rows to learn from and to be judged on,
# its trees, and the least sizes of a node to split, of which the best counts.
_TRIAL_ROWS, _JUDGED_ROWS = 8000, 5000
_TRIAL_TREES, _TRIAL_SIZES = 16, [6, 25, 100]
# Forests decide only the first places, where the order matters most.
_TRIED_PLACES = 12


class FixedOrder(Method):
    """Every case buys in one order, chosen by forward selection, and may stop once it is confident.

    Attributes:
        shortlist: a network that reads any subset ranks the candidates for each place. With 1,000 rows or
            more, small forests are fitted for so many of the best, and for half as many that trees
            rate highly, and decide. 1 trusts the network.
    """

    scaling = "rank"
    targets = ("class", "number")

    shortlist: int = 5

    def __post_init__(self) -> None:
        check_whole("shortlist", self.shortlist, 1, 5000)

    def fit(self, key: Array, task: Task) -> Policy:
        check_size(self, "classes", task.num_classes, MAX_CLASSES)
        rng = generator(key)
        trainer = SubsetTrainer(rng, task)
        loss = subset_loss(rng, task, trainer.train())
        use_forests = self.shortlist > 1 and len(task.train) >= _FEWEST_ROWS
        choose = self._chooser(task, _TrialForests(rng, task) if use_forests else None)
        order = forward_order(task.catalog, loss, _MEASUREMENTS, choose)
        return fit_prefixes(rng, task, order, trainer.train(order))

    def _chooser(self, task: Task, trials: "_TrialForests | None") -> Chooser:
        tried_places = np.sum(task.catalog.book.free) + min(task.catalog.max_steps, _TRIED_PLACES)

        def choose(basket: Basket, ranked: list[list[int]]) -> list[int]:
            left = int(task.limits.budget) - basket.spent
            candidates = [purchase for purchase in ranked if basket.price(purchase) <= left][: self.shortlist]
            if trials is None or not candidates or len(basket.order) >= tried_places:
                return (candidates or ranked)[0]
            # The network overlooks what only trees can use, so the trees name candidates too.
            candidates += trials.most_important(basket, left)[: self.shortlist // 2]
            before = trials.loss(basket.held)
            return max(
                candidates, key=lambda p: rate(before - trials.loss(basket.held_with(*p)), basket.price(p))
            )

        return choose


class _TrialForests:
    """Judges subsets by the squared error of a small forest on rows that it did not see."""

    def __init__(self, rng: np.random.Generator, task: Task) -> None:
        # Validation rows alone are often too few to tell close candidates apart, so spare training rows join.
        shuffled = rng.permutation(len(task.train))
        kept = min(_TRIAL_ROWS, len(shuffled) * 2 // 3)
        held_out = concatenate([take(task.train, shuffled[kept:]), task.validation])
        self._train = as_table(task, take(task.train, shuffled[:kept]))
        self._judged = as_table(task, sample_rows(rng, held_out, _JUDGED_ROWS))
        self._task, self._seed = task, int(rng.integers(2**31))
        self._losses: dict[bytes, float] = {}
        everything = self._grow(np.ones(task.catalog.num_modalities, bool))
        self._importance = task.catalog.reveals @ everything.fitted.feature_importances_

    def most_important(self, basket: Basket, money_left: int) -> list[list[int]]:
        """What can be bought, by importance per price in a forest of everything."""
        prices = basket.prices()
        ranked = np.argsort(-rate(self._importance, prices), kind="stable")
        return [[int(m)] for m in ranked[(~basket.held & (prices <= money_left))[ranked]]]

    def loss(self, held: np.ndarray) -> float:
        """At the best leaf size, or a useless column would seem to help just by smoothing the forest."""
        if (name := held.tobytes()) not in self._losses:
            self._losses[name] = float(self._grow(held).judge(_TRIAL_SIZES)[1].min())
        return self._losses[name]

    def _grow(self, held: np.ndarray) -> GrownForest:
        shown = revealed(self._task.catalog, held)

        def narrowed(table: Table) -> Table:
            features, labels, weights = table
            return features[:, shown] if shown.any() else np.zeros((len(labels), 1)), labels, weights

        return GrownForest(
            *narrowed(self._train),
            self._task.num_estimates,
            narrowed(self._judged),
            n_estimators=_TRIAL_TREES,
            min_samples_split=_TRIAL_SIZES[0],
            random_state=self._seed,
        )
