"""Each notebook is stored clean, and runs from top to bottom in its quick mode."""

import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
WHEEL = "dmp_jax-0.2.0-py3-none-any.whl"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def set_up_cell(path):
    return code_cells(nbformat.read(path, 4))[0].source


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[pytest.mark.slow] * (path.stem != "quick_start"), id=path.stem)
        for path in NOTEBOOKS
    ],
)
def test_it_runs_and_draws(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert not any(cell.outputs or cell.execution_count for cell in code_cells(notebook))

    monkeypatch.setenv("DMP_QUICK", "1")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "".join(output.get("text", "") for output in outputs).count("Compiling\n") <= 1


def test_all_four_have_the_same_set_up():
    assert len(NOTEBOOKS) == 4
    assert len({set_up_cell(path) for path in NOTEBOOKS}) == 1


@pytest.fixture
def pip_calls(tmp_path, monkeypatch):
    """A machine with NumPy 2.1.3 imported, and without the package. Gives what pip is asked to install."""
    calls = []

    def pip(command, **options):
        calls.append(command[command.index("--quiet") + 1 :])
        return subprocess.CompletedProcess(command, 0)

    (tmp_path / "content").mkdir()
    monkeypatch.chdir(tmp_path / "content")
    monkeypatch.setattr(subprocess, "run", pip)
    add_distribution(tmp_path / "site", "numpy", "2.1.3")
    add_distribution(tmp_path / "site", "scipy", "1.16.3")
    return calls


def add_distribution(site, name, version):
    folder = site / f"{name}-{version}.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


def set_up(modules=()):
    cell, path = set_up_cell(NOTEBOOKS[0]), ["", str(Path("../site").resolve())]
    running = types.SimpleNamespace(executable="python", path=path, modules=["numpy", *modules])
    with mock.patch.object(sys, "path", path), mock.patch.dict(sys.modules, sys=running):
        exec(cell, {})


def test_the_set_up_installs_a_wheel_uploaded_to_colab_and_keeps_the_running_numpy(pip_calls, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.colab.files", types.SimpleNamespace(upload=Path(WHEEL).touch))
    set_up(modules=["google.colab"])
    assert pip_calls == [["numpy==2.1.3", Path(WHEEL).resolve()]]


@pytest.mark.parametrize(
    ("plugin", "extra"),
    [("jax_cuda12_plugin", "jax[cuda12]"), ("jax_cuda13_plugin", "jax[cuda13]"), ("libtpu", "jax[tpu]")],
)
def test_the_set_up_keeps_a_plugin_in_step_with_jax(pip_calls, tmp_path, plugin, extra):
    add_distribution(tmp_path / "site", plugin, "0.7.2")
    Path(WHEEL).touch()
    set_up()
    assert pip_calls == [["numpy==2.1.3", extra, Path(WHEEL).resolve()]]


@pytest.mark.parametrize("checkout", ["dmp_jax", ".", ".."])
def test_the_set_up_installs_a_checkout(pip_calls, checkout):
    Path(checkout, "dmp_jax", "core").mkdir(parents=True)
    add_distribution(Path(checkout), "dmp_jax", "0.2.0")
    set_up()
    assert pip_calls == [["numpy==2.1.3", Path(checkout).resolve()]]


def test_the_set_up_says_what_it_lacks(pip_calls):
    with pytest.raises(RuntimeError, match="wheel or a checkout"):
        set_up()
    assert not pip_calls


def test_the_set_up_shows_why_pip_failed(pip_calls, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 1, "", "No room"))
    Path(WHEEL).touch()
    with pytest.raises(RuntimeError, match="No room"):
        set_up()
