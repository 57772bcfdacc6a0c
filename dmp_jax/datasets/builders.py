"""tensorflow-datasets builders. Importing this module registers `dmp_letter`, `dmp_forest_binary` and so on.

A builder's configurations, `seed_0` to `seed_29`, are the repeats of the paper's protocol.
"""

import dataclasses
import importlib.util
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from dmp_jax.datasets import catalog
from dmp_jax.datasets.cache import Folder
from dmp_jax.datasets.loading import load

_PAPER_REPEATS = 30
# TFDS installs ArrayRecord on Linux alone. It is preferred, as TFDS's Parquet reader cannot slice a split.
_FILE_FORMAT = "array_record" if importlib.util.find_spec("array_record") else "parquet"


@dataclasses.dataclass(eq=False)
class Repeat(tfds.core.BuilderConfig):
    """One random draw of the training, validation and test rows."""

    seed: int = 0


_REPEATS = [Repeat(name=f"seed_{seed}", seed=seed) for seed in range(_PAPER_REPEATS)]


def repeat(seed: int) -> str | Repeat:
    """The configuration for `seed`. A listed one goes by name, since TFDS refuses an unpickled copy of it."""
    return _REPEATS[seed].name if 0 <= seed < _PAPER_REPEATS else Repeat(name=f"seed_{seed}", seed=seed)


class PaperBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes one of the catalogue's data sets as ArrayRecord or Parquet files, which need no TensorFlow.

    Args:
        source_dir: The `data_dir` of `load`. To TFDS, `data_dir` is where the prepared files go.
        cache_dir: The `cache_dir` of `load`.
        **options: The options of any TFDS builder.
    """

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar[list[Repeat]] = _REPEATS
    entry: ClassVar[catalog.Entry]

    def __init__(self, *, source_dir: Folder | None = None, cache_dir: Folder | None = None, **options: Any):
        self._folders = {"data_dir": source_dir, "cache_dir": cache_dir}
        super().__init__(**options | {"file_format": options.get("file_format") or _FILE_FORMAT})

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "features": tfds.features.Tensor(shape=(self.entry.width,), dtype=np.float32),
            "label": tfds.features.ClassLabel(names=self.entry.class_names),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"{self.entry.name}, with priced modalities for cost-aware classification.",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("features", "label"),
            citation=self.entry.citation,
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,  # A split is in random order already.
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator[Any]]:
        # `load` keeps downloads and image features where every repeat can share them.
        dataset = load(self.entry.name, **self._folders)
        split = dataset.split(self.builder_config.seed)
        self.info.metadata.update(
            group=split.group.tolist(),
            costs=split.costs.tolist(),
            names=list(split.names),
            class_names=list(dataset.class_names),
            subset=dataset.subset,
            comparable=dataset.comparable,
            note=dataset.note,
        )
        return {
            "train": self._generate_examples(split.x_train, split.y_train),
            "validation": self._generate_examples(split.x_val, split.y_val),
            "test": self._generate_examples(split.x_test, split.y_test),
        }

    def _generate_examples(self, x: np.ndarray, y: np.ndarray) -> Iterator[tuple[int, dict[str, Any]]]:
        for row, (features, label) in enumerate(zip(x, y, strict=True)):
            yield row, {"features": features, "label": int(label)}


def _register(entry: catalog.Entry) -> type[PaperBuilder]:
    name = "dmp_" + re.sub(r"\W", "_", entry.name)
    return type(name, (PaperBuilder,), {"name": name, "entry": entry, "__module__": __name__})


BUILDERS = {entry.name: _register(entry) for entry in catalog.ENTRIES}
# Pickle, which data loaders use to reach their workers, looks classes up by name.
globals().update({builder.__name__: builder for builder in BUILDERS.values()})
