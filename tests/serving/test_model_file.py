"""Saving and loading, and what happens to a damaged file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_array_equal

import dmp_jax as dmp
from dmp_jax.core import node
from dmp_jax.functional import Advice, Policy
from dmp_jax.serving import stored_names
from dmp_jax.serving.model_file import _checksum, fingerprint
from support import quick_fit

STOP = dmp.Stop(budget=22.78, confidence=np.float32(0.9), forbid="sex", positive="disease", threshold=0.3)


@pytest.fixture(scope="module")
def heart():
    x, y, modalities = dmp.datasets.heart()
    return quick_fit(x, y, modalities, error_costs={("disease", "healthy"): 5}), x


@pytest.fixture
def path(heart, tmp_path):
    dmp.save(heart[0], tmp_path / "heart.dmp", stop=STOP)
    return tmp_path / "heart.dmp"


def rewrite_header(path, change):
    with safetensors.safe_open(path, framework="numpy") as file:
        header = file.metadata()["dmp_jax"]
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata={"dmp_jax": change(header)})


def test_a_loaded_model_answers_the_same_under_its_saved_stop(heart, path):
    model, x = heart
    loaded = dmp.load(path)
    assert (loaded.stop, loaded.method, loaded.schema) == (STOP, model.method, model.schema)
    for after, before in (
        (dmp.pursue(loaded, x), dmp.pursue(model, x, STOP)),
        (dmp.pursue(loaded, x, dmp.Stop()), dmp.pursue(model, x)),
    ):
        for name in ("label", "probs", "cost", "order", "reason"):
            assert_array_equal(getattr(after, name), getattr(before, name))


def test_the_fingerprint_follows_the_prices_and_not_the_stop(heart, path):
    model, _ = heart
    assert fingerprint(dmp.load(path)) == fingerprint(model) != fingerprint(dmp.reprice(model, {"age": 2}))


def test_a_transposed_array_keeps_its_values(heart, tmp_path):
    model, _ = heart
    means = np.asfortranarray(model.policy.means)
    dmp.save(model.replace(policy=model.policy.replace(means=means)), tmp_path / "m.dmp")
    assert_array_equal(dmp.load(tmp_path / "m.dmp").policy.means, means)


def test_a_file_cut_short_or_extended_is_refused(path):
    whole = path.read_bytes()
    lengths = [0, 1, 7, 8, 9, len(whole) - 1, *np.random.default_rng(0).integers(len(whole), size=100)]
    for content in [*(whole[:length] for length in lengths), whole + b"\0", b"age,sex\n63,male\n"]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"heart\.dmp is not a whole"):
            dmp.load(path)


def test_an_altered_byte_is_refused_unless_it_changes_nothing(path):
    whole, original = path.read_bytes(), dmp.load(path)
    rng, refused = np.random.default_rng(0), 0
    for position in rng.integers(len(whole), size=300):
        altered = bytearray(whole)
        altered[position] ^= 1 << rng.integers(8)
        # Some file systems flush to disk when a file is written over.
        path.unlink()
        path.write_bytes(altered)
        try:
            loaded = dmp.load(path)
        except ValueError as error:
            refused += "heart.dmp" in str(error)
        else:
            assert (fingerprint(loaded), loaded.stop) == (fingerprint(original), original.stop)
    assert refused >= 297


def test_a_misshapen_description_with_a_valid_checksum_loads_or_is_refused(path):
    rng, arrays = np.random.default_rng(0), safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, framework="numpy") as file:
        text = file.metadata()["dmp_jax"]
    junk = [None, -1, 1e400, "x", [], {}, [[]], {"array": "x"}, {"array": []}, {"decimal": "x"}, {"list": 1}]
    junk += [{"scalar": 10**11, "dtype": dtype} for dtype in ("V", "S", "i1", "O", "x")]
    junk += [{"node": name, "fields": {}} for name in ("Stop", "Model", "os.system", 1)]
    refused = 0
    for _ in range(400):
        header = json.loads(text)
        holder, place = header, "model"
        while isinstance(inner := holder[place], dict | list) and inner and rng.random() < 0.85:
            holder, place = (
                inner,
                list(inner if isinstance(inner, dict) else range(len(inner)))[rng.integers(len(inner))],
            )
        holder[place] = junk[rng.integers(len(junk))]
        header["sha256"] = _checksum(header["model"], arrays)
        safetensors.numpy.save_file(arrays, path, metadata={"dmp_jax": json.dumps(header)})
        try:
            assert isinstance(dmp.load(path), dmp.Model)
        except ValueError as error:
            refused += 1
            assert "heart.dmp" in str(error)  # noqa: PT017
    assert refused > 200


def test_a_kill_while_saving_leaves_the_old_file_whole(path):
    before = path.read_bytes()
    code = (
        "import os, sys, support, dmp_jax as dmp; os.fsync = lambda _: os.kill(os.getpid(), 9); "
        "dmp.save(dmp.load(sys.argv[1]), sys.argv[1], stop=dmp.Stop())"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code, path], env=environment).returncode == -9
    assert path.read_bytes() == before


def test_an_edited_description_is_refused(path):
    rewrite_header(path, lambda header: header.replace("22.78", "92.78"))
    with pytest.raises(ValueError, match="checksum"):
        dmp.load(path)


def test_a_newer_format_says_so(path):
    rewrite_header(path, lambda header: json.dumps({**json.loads(header), "format": 99}))
    with pytest.raises(ValueError, match=r"version 99.*newer"):
        dmp.load(path)


def test_an_undefined_class_is_named_and_not_imported(path, monkeypatch):
    monkeypatch.delitem(node._CLASSES, "NaiveBayesPolicy")
    with pytest.raises(ValueError, match="NaiveBayesPolicy; import the module"):
        dmp.load(path)


def test_a_missing_file_or_folder_is_named(heart, tmp_path):
    with pytest.raises(ValueError, match="no such model file"):
        dmp.load(tmp_path / "absent.dmp")
    with pytest.raises(ValueError, match="does not exist"):
        dmp.save(heart[0], tmp_path / "absent" / "m.dmp")


def test_a_failed_save_leaves_the_old_file_whole(heart, path, monkeypatch):
    model, before = heart[0], path.read_bytes()
    with pytest.raises(ValueError, match="budget"):
        dmp.save(model, path, stop=dmp.Stop(budget=-1))
    with pytest.raises(ValueError, match="cannot save a set"):
        dmp.save(model.replace(policy=model.policy.replace(means={1})), path)

    def fill_the_disk(self, content):
        self.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        dmp.save(model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_no_two_of_our_records_share_a_stored_name():
    waiting, ours = [node.Node], set()
    while waiting:
        waiting += (found := waiting.pop().__subclasses__())
        ours |= {cls for cls in found if cls.__module__.startswith("dmp_jax.")}
    assert [
        cls for cls in ours if stored_names.classes_stored_as(stored_names.stored_name(cls)) != [cls]
    ] == []


def test_renamed_and_reordered_code_reads_the_same_file_and_keeps_its_fingerprint(heart, path, monkeypatch):
    before, old = fingerprint(heart[0]), type(heart[0].encoder)
    fields = stored_names.stored_fields(old)
    annotations = dict.fromkeys((f"{name}_today" for name in reversed(fields)), "object")
    renamed = type("Renamed", (node.Node,), {"__annotations__": annotations})
    monkeypatch.setitem(
        stored_names._RECORDS, "Encoder", (renamed, " ".join(f"{n}:{n}_today" for n in fields))
    )
    monkeypatch.setitem(stored_names._NAMES, renamed, "Encoder")
    loaded = dmp.load(path)
    assert_array_equal(loaded.encoder.centre_today, heart[0].encoder.centre)
    assert fingerprint(loaded) == before


def always(answer, module, name="Always"):
    def advise(self, state, offer):
        return Advice(logits=np.eye(2)[answer], scores=offer.prices, stop=True)

    return type(name, (Policy,), {"advise": advise, "__module__": module})


@pytest.mark.parametrize("modules", [("one", "other"), ("same", "same")])
def test_two_classes_of_one_name_each_load_as_themselves(heart, tmp_path, modules):
    classes = [always(answer, module) for answer, module in enumerate(modules)]
    for cls in classes:
        dmp.save(heart[0].replace(policy=cls()), tmp_path / "m.dmp")
        assert type(dmp.load(tmp_path / "m.dmp").policy) is cls


def test_another_class_of_the_name_is_taken_only_if_it_is_alone_and_then_with_a_warning(heart, path):
    dmp.save(heart[0].replace(policy=always(0, "first", "Moved")()), path)
    node._CLASSES["Moved"].clear()
    moved = always(0, "second", "Moved")
    assert type(dmp.load(path).policy) is moved
    node._CLASSES["Moved"].clear()
    always(1, "second", "Moved")
    with pytest.warns(UserWarning, match=r"first\.Moved.*second\.Moved"):
        dmp.load(path)
    always(1, "third", "Moved")
    with pytest.raises(ValueError, match=r"second\.Moved and third\.Moved"):
        dmp.load(path)
