"""The layers beneath `fit` and `pursue`, for your own method, Flax module or Optax optimiser."""

from dmp_jax.core.case import Case, Outcome, Proposal
from dmp_jax.core.catalog import Catalog, Values
from dmp_jax.core.node import Node, static
from dmp_jax.core.policy import Advice, Evidence, Offer, Policy
from dmp_jax.core.step import begin, finish, rollout, step
from dmp_jax.core.stop import Limits
from dmp_jax.inference.pursue import case_inputs, make_trace
from dmp_jax.training.loop import train
from dmp_jax.training.optimizer import TrainState, train_step
from dmp_jax.training.prepare import prepare
from dmp_jax.training.task import Method, Rows, Task

__all__ = [
    "Advice",
    "Case",
    "Catalog",
    "Evidence",
    "Limits",
    "Method",
    "Node",
    "Offer",
    "Outcome",
    "Policy",
    "Proposal",
    "Rows",
    "Task",
    "TrainState",
    "Values",
    "begin",
    "case_inputs",
    "finish",
    "make_trace",
    "prepare",
    "rollout",
    "static",
    "step",
    "train",
    "train_step",
]
