"""The papers' data sets, their image features, synthetic tasks and the heart example."""

from dmp_jax.datasets import coates_ng, scene
from dmp_jax.datasets.bundled import heart
from dmp_jax.datasets.catalog import DATUM_WISE_SETS, DMP_SETS
from dmp_jax.datasets.dataset import Dataset, Split
from dmp_jax.datasets.files import DataNotFoundError
from dmp_jax.datasets.grouping import group_by_information_gain
from dmp_jax.datasets.loading import load, scene_images
from dmp_jax.datasets.prepared import builder
from dmp_jax.datasets.synthetic import cube, cube_nm, syn
from dmp_jax.tables.sources import from_source

__all__ = [
    "DATUM_WISE_SETS",
    "DMP_SETS",
    "DataNotFoundError",
    "Dataset",
    "Split",
    "builder",
    "coates_ng",
    "cube",
    "cube_nm",
    "from_source",
    "group_by_information_gain",
    "heart",
    "load",
    "scene",
    "scene_images",
    "syn",
]
