import csv
import io
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from dmp_jax.cli.main import main
from dmp_jax.datasets.bundled import BUNDLED

FIT = ["fit", "--data=heart.csv", "--prices=prices.csv", "--label=diagnosis", "--method=support:NaiveBayes"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))

    @property
    def error(self):
        """The one line of a refusal."""
        assert self.status != 0
        assert self.out == ""
        (line,) = [
            line for line in self.err.splitlines() if not line.startswith(("warning: ", "Fitting on", "  "))
        ]
        assert line.startswith("error: ")
        return line


@pytest.fixture(scope="session")
def heart_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heart")
    for name in ("heart.csv", "prices.csv"):
        shutil.copy(BUNDLED / "heart" / name, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main([*FIT, "--model=heart.dmp"]) == 0
    return folder


@pytest.fixture
def dmp(heart_folder, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds heart.csv, prices.csv and heart.dmp."""
    shutil.copytree(heart_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, typed=""):
        capsys.readouterr()
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        return Result(main(arguments), *capsys.readouterr())

    return run


@pytest.fixture
def fit(dmp):
    """A flag that is given again replaces the default."""
    return lambda *flags: dmp(*FIT, "--model=new.dmp", *flags)


@pytest.fixture
def predict(dmp):
    return lambda *flags: dmp("predict", "--model=heart.dmp", "--data=heart.csv", *flags)


@pytest.fixture
def edit(dmp):
    def edit(name, old, new, count=1):
        text = Path(name).read_text(encoding="utf-8")
        assert old in text
        Path(name).write_text(text.replace(old, new, count), encoding="utf-8")

    return edit
