"""The methods that DMP and Lookahead are compared with. Pass one to `fit` as `method`."""

from dmp_jax.methods.baselines.astc import ASTC
from dmp_jax.methods.baselines.cascade import Cascade
from dmp_jax.methods.baselines.cstc import CSTC
from dmp_jax.methods.baselines.dag import DAG
from dmp_jax.methods.baselines.fixed_order import FixedOrder
from dmp_jax.methods.baselines.fixed_panel import FixedPanel
from dmp_jax.methods.baselines.greedy_miser import GreedyMiser
from dmp_jax.methods.baselines.l1svm import L1SVM
from dmp_jax.methods.baselines.lars import LARS
from dmp_jax.methods.baselines.lptree import Lptree
from dmp_jax.methods.baselines.random_order import RandomOrder

__all__ = [
    "ASTC",
    "CSTC",
    "DAG",
    "L1SVM",
    "LARS",
    "Cascade",
    "FixedOrder",
    "FixedPanel",
    "GreedyMiser",
    "Lptree",
    "RandomOrder",
]
