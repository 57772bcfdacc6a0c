"""The benchmark's task, Covertype with every column at a price of 1, and the models fitted on it."""

import dataclasses
import functools
import hashlib
import warnings
from pathlib import Path

import numpy as np

import dmp_jax as dmp
from dmp_jax.datasets import Dataset, Split
from dmp_jax.functional import Method
from experiments.timing.clock import on_accelerator

MAX_STEPS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload:
    """What every part of the benchmark is given.

    Attributes:
        folder: keeps the fitted models, and the large files of the scale tests.
        quick: few rows and rounds, to show that it works.
        compile_torch: whether `torch.compile` is among the rivals.
        data_dir: holds the data sets, unless they are to be downloaded.
        tasks: those of the benchmark whose fits are timed.
    """

    folder: Path
    quick: bool
    compile_torch: bool
    data_dir: str | None
    tasks: tuple[str, ...]

    @functools.cached_property
    def data(self) -> Dataset:
        """Covertype."""
        return dmp.datasets.load("forest", data_dir=self.data_dir)

    @functools.cached_property
    def split(self) -> Split:
        sizes = (2000, 500, 1024) if self.quick else self.data.sizes
        return dataclasses.replace(self.data, sizes=sizes, grouped_by_gain=False).split(0)

    @property
    def rounds(self) -> int:
        return 2 if self.quick else 5

    def rows(self, count: int) -> np.ndarray:
        """The first test rows."""
        return self.split.x_test[:count]

    @property
    def batch(self) -> np.ndarray:
        """Enough test rows to keep the device busy."""
        return self.rows(65_536 if on_accelerator() else 4096)

    def model(self, method: Method, max_steps: int | None = MAX_STEPS) -> dmp.Model:
        """Fitted once, and then read from the folder."""
        split, identity = self.split, repr((method, max_steps, len(self.split.y_train)))
        path = (
            self.folder / f"{type(method).__name__}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}.dmp"
        )
        if not path.exists():
            validation = split.x_val, split.y_val
            model = dmp.fit(
                0, split.x_train, split.y_train, method=method, validation=validation, max_steps=max_steps
            )
            with warnings.catch_warnings(action="ignore"):
                dmp.save(model, path)
        return dmp.load(path)

    def dmp_model(self, width: int) -> dmp.Model:
        """A short fit: its weights decide where cases stop, but not what a step costs."""
        return self.model(dmp.DMP(width=width, steps=30 if self.quick else 300))

    def lookahead_model(self) -> dmp.Model:
        """A short fit too. Its networks and its stored rows are of the default's size."""
        return self.model(dmp.Lookahead(effort=0.02 if self.quick else 0.1))
