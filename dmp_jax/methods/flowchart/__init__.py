"""One small tree of questions in the user's own units, learned from a stronger classifier."""

from dmp_jax.methods.flowchart.method import Flowchart

__all__ = ["Flowchart"]
