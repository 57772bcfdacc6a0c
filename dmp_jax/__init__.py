"""Classifiers that pay for their inputs. Only the names listed here are public."""

from dmp_jax import baselines, datasets, functional, testing
from dmp_jax.core.aim import Aim
from dmp_jax.core.stop import Reason, Stop
from dmp_jax.core.trace import Trace
from dmp_jax.evaluation.cross_validation import cross_validate
from dmp_jax.evaluation.held_out import evaluate
from dmp_jax.evaluation.result import Evaluation
from dmp_jax.inference.model import Model, reprice
from dmp_jax.inference.pursue import pursue
from dmp_jax.methods.datum_wise import DatumWise
from dmp_jax.methods.dmp import DMP
from dmp_jax.methods.fit import fit
from dmp_jax.methods.flowchart import Flowchart
from dmp_jax.methods.lookahead import Lookahead
from dmp_jax.serving.asynchronous import pursue_async
from dmp_jax.serving.exporting import export
from dmp_jax.serving.extraction import extract
from dmp_jax.serving.lazy import ExtractorError, pursue_lazy
from dmp_jax.serving.live import Decision, ask, decide, resume, start, tell
from dmp_jax.serving.model_file import load, save
from dmp_jax.serving.state import State
from dmp_jax.stopping.calibration import calibrate
from dmp_jax.tables.modalities import Modalities

__all__ = [
    "DMP",
    "Aim",
    "DatumWise",
    "Decision",
    "Evaluation",
    "ExtractorError",
    "Flowchart",
    "Lookahead",
    "Modalities",
    "Model",
    "Reason",
    "State",
    "Stop",
    "Trace",
    "ask",
    "baselines",
    "calibrate",
    "cross_validate",
    "datasets",
    "decide",
    "evaluate",
    "export",
    "extract",
    "fit",
    "functional",
    "load",
    "pursue",
    "pursue_async",
    "pursue_lazy",
    "reprice",
    "resume",
    "save",
    "start",
    "tell",
    "testing",
]
