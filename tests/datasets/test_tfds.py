"""Our builders, and other people's data sources."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from dmp_jax import datasets
from dmp_jax.datasets import builders, catalog
from support import quick_fit


def write_wine(data_dir, rows):
    (data_dir / "wine.scale").write_text("".join(f"{row % 3 + 1} 1:{row} 13:0.5\n" for row in range(rows)))


@pytest.mark.parametrize("seed", [1, 77])
def test_a_builder_holds_the_protocols_split(data_dir, seed):
    write_wine(data_dir, 20)
    split = datasets.load("wine", data_dir=data_dir).split(seed)
    sources = datasets.builder("wine", seed=seed, data_dir=data_dir).as_data_source()
    for name, part in [("train", "train"), ("validation", "val"), ("test", "test")]:
        x, y = datasets.from_source(sources[name])
        np.testing.assert_array_equal(x, getattr(split, f"x_{part}"))
        np.testing.assert_array_equal(y, getattr(split, f"y_{part}"))
    assert pickle.loads(pickle.dumps(sources["test"]))[0]["label"] == split.y_test[0]
    reopened = datasets.builder("wine", seed=seed, data_dir=data_dir).info.metadata
    assert (reopened["group"], reopened["costs"], reopened["subset"]) == (list(range(13)), [1] * 13, True)


_WITHOUT_ARRAY_RECORD = """
import sys
sys.modules["array_record"] = None
import tensorflow_datasets as tfds
from dmp_jax import datasets
folder, cache = sys.argv[1:]
expected = datasets.load("wine", data_dir=folder).split(0).x_test.tolist()
options = {"source_dir": folder, "file_format": "parquet"}
for source in (
    datasets.builder("wine", data_dir=folder, cache_dir=cache).as_data_source("test"),
    tfds.data_source("dmp_wine", split="test", data_dir=cache, builder_kwargs=options),
):
    assert datasets.from_source(source)[0].tolist() == expected
"""


def test_the_builders_work_without_array_record(data_dir, tmp_path):
    write_wine(data_dir, 20)
    command = [sys.executable, "-c", _WITHOUT_ARRAY_RECORD, data_dir, tmp_path / "prepared"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_fit_takes_data_sources(data_dir):
    write_wine(data_dir, 40)
    split = datasets.load("wine", data_dir=data_dir).split(0)
    sources = datasets.builder("wine", seed=0, data_dir=data_dir).as_data_source()
    from_sources = quick_fit(sources["train"], None, validation=sources["validation"])
    from_arrays = quick_fit(split.x_train, split.y_train, validation=(split.x_val, split.y_val))
    np.testing.assert_array_equal(from_sources.policy.means, from_arrays.policy.means)


def test_a_builder_follows_its_files(data_dir):
    for rows in (20, 40):
        write_wine(data_dir, rows)
        assert datasets.builder("wine", data_dir=data_dir).info.splits.total_num_examples == rows


def test_tfds_finds_the_builders_by_name(data_dir, tmp_path):
    write_wine(data_dir, 20)
    source = tfds.data_source(
        "dmp_wine/seed_2", split="test", data_dir=tmp_path / "tfds", builder_kwargs={"source_dir": data_dir}
    )
    expected = datasets.load("wine", data_dir=data_dir).split(2).x_test
    np.testing.assert_array_equal(datasets.from_source(source)[0], expected)


def test_every_set_has_a_builder_with_a_citation(tmp_path):
    for entry in catalog.ENTRIES:
        info = builders.BUILDERS[entry.name](data_dir=tmp_path).info
        assert (info.features["features"].shape, info.citation) == ((entry.width,), entry.citation)


def source_of(folder, features, examples, supervised_keys=None):
    class Table(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=supervised_keys,
                disable_shuffling=True,
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield from enumerate(examples)

    table = Table(data_dir=folder, file_format="array_record")
    table.download_and_prepare()
    return table.as_data_source("train")


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    features = {
        "id": np.int64,
        "tests": {
            "age": np.float32,
            "town": tfds.features.Text(),
            "sex": tfds.features.ClassLabel(names=["male", "female"]),
            "pulse": tfds.features.Tensor(shape=(2,), dtype=np.int32),
        },
        "ill": tfds.features.ClassLabel(names=["no", "yes"]),
    }
    examples = [
        {"id": 7, "tests": {"age": 63.0, "town": "Genève", "sex": "female", "pulse": [60, 90]}, "ill": "yes"},
        {"id": 8, "tests": {"age": 41.0, "town": "Bern", "sex": -1, "pulse": [70, 80]}, "ill": "no"},
    ]
    return source_of(tmp_path_factory.mktemp("tfds"), features, examples, ("tests", "ill"))


def test_a_mixed_source_becomes_a_data_frame(patients):
    x, y = datasets.from_source(patients)
    assert x.iloc[0].to_dict() == {"age": 63, "pulse_0": 60, "pulse_1": 90, "sex": "female", "town": "Genève"}
    assert x["sex"].isna().tolist() == [False, True]
    assert y.tolist() == [1, 0]


def test_another_label_can_be_named(patients):
    x, y = datasets.from_source(patients, label="tests/town")
    assert list(x) == ["id", "ill", "age", "pulse_0", "pulse_1", "sex"]
    assert y.tolist() == ["Genève", "Bern"]


def test_unsuitable_sources_are_refused(patients, tmp_path):
    with pytest.raises(ValueError, match=r"Choose from .*'ill'"):
        datasets.from_source(patients, label="illness")
    with pytest.raises(ValueError, match="one split"):
        datasets.from_source({"train": patients})
    features = {"image": tfds.features.Tensor(shape=(2, 2), dtype=np.int32), "digit": np.int32}
    images = source_of(tmp_path, features, [{"image": np.eye(2, dtype=np.int32), "digit": 1}])
    with pytest.raises(ValueError, match="Pass label="):
        datasets.from_source(images)
    with pytest.raises(ValueError, match="'image' has the shape"):
        datasets.from_source(images, label="digit")


def test_a_sequence_is_no_column(tmp_path):
    features = {"visits": tfds.features.Sequence({"day": np.int32}), "ill": np.int32}
    with pytest.raises(ValueError, match="'visits/day' has the shape"):
        datasets.from_source(source_of(tmp_path, features, [{"visits": {"day": [3]}, "ill": 1}]), label="ill")
