"""Races dmp_jax against its first release, PyTorch and LightGBM, and measures how it scales.

Usage: python -m experiments.speed [--data_dir=data] [--parts=batches,live] [--quick]

It needs the extra `benchmark`, and a git clone to take the first release from. Every rival may use all the
cores that the process may; choose with `taskset`. A fit that `--output_dir` records for the same code is not
repeated. If JAX uses a GPU, so does PyTorch, and races are timed by the clock.
"""

import importlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from experiments.benchmark_tasks import BUDGETS
from experiments.timing.clock import OURS, Race, ratios
from experiments.timing.workload import Workload

Table = tuple[list[str], list[list[Any]]]

# Each part's module is imported when it runs, so that the scale jobs' processes load no PyTorch.
_MODULES = {
    "batches": "pursuit",
    "flops": "pursuit",
    "live": "pursuit",
    "start": "pursuit",
    "training": "training",
    "whole_models": "products",
    "datum_wise": "products",
    "command": "products",
    "scale": "scale",
    "first_fit": "fitting",
    "report": "fitting",
    "fits": "fitting",
    "wide": "fitting",
}
_PARTS = flags.DEFINE_list("parts", list(_MODULES), "What to measure.")
_DATA_DIR = flags.DEFINE_string("data_dir", None, "Holds the data sets. Default: download them.")
_TASKS = flags.DEFINE_list("tasks", list(BUDGETS), "Those that the part `fits` times.")
_OUTPUT_DIR = flags.DEFINE_string("output_dir", "build/speed", "For the tables and the fitted models.")
_COMPILE = flags.DEFINE_bool("compile_torch", True, "Race torch.compile too, which needs a C++ compiler.")
_QUICK = flags.DEFINE_bool("quick", False, "A trial, on few rows. Its numbers mean nothing.")
flags.register_validator("parts", lambda parts: set(parts) <= set(_MODULES), f"name some of {list(_MODULES)}")
flags.register_validator("tasks", lambda tasks: set(tasks) <= set(BUDGETS), f"name some of {list(BUDGETS)}")


def race_table(races: Iterable[Race]) -> Table:
    header = ["Work", "Who", "µs each", "Their time / ours (quartiles)", "First call, s", "Note"]
    rows: list[list[object]] = []
    for race in races:
        for name, timing in race.timings.items():
            low, median, high = ratios(timing, race.timings[OURS])
            each, first = f"{1e6 * timing.median / race.units:,.1f}", f"{timing.first:.1f}"
            if name == OURS:
                rows.append([f"{race.work}, per {race.unit}", name, each, "", first, race.note])
            else:
                rows.append(["", name, each, f"{median:.3g} ({low:.3g} to {high:.3g})", first, ""])
    return header, rows


def fit_table(contests: Iterable[Any]) -> Table:
    rows = []
    for work, runs in contests:
        for name, run in runs.items():
            ratio = f"{run.cpu / runs[OURS].cpu:.3g} ({run.clock / runs[OURS].clock:.3g})"
            first, figures = name == OURS, (f"{run.cpu:.1f}", f"{run.clock:.1f}")
            rows.append([work * first, name, *figures, ratio * (not first), run.note])
    return ["Work", "Who", "CPU, s", "Clock, s", "Their CPU time / ours (clock)", "Note"], rows


def usage_table(usages: Iterable[Any]) -> Table:
    rows = [
        [usage.job, f"{usage.rows:,}", f"{usage.seconds:.0f}", f"{usage.megabytes:,.0f}"] for usage in usages
    ]
    return ["Job", "Rows", "Seconds", "Peak MB"], rows


def main(argv: list[str]) -> None:
    # The first release's process imports this module too, and lacks what `drawing` needs.
    from experiments.papers import drawing

    try:
        import torch
    except ImportError as error:
        sys.exit(f'error: {error}; run pip install ".[benchmark]"')
    cores, folder = len(os.sched_getaffinity(0)), Path(_OUTPUT_DIR.value).expanduser().absolute()
    torch.set_num_threads(cores)
    if jax.default_backend() == "gpu":
        torch.set_default_device("cuda")
    folder.mkdir(parents=True, exist_ok=True)
    workload = Workload(
        folder=folder,
        quick=_QUICK.value,
        compile_torch=_COMPILE.value and not _QUICK.value,
        data_dir=_DATA_DIR.value,
        tasks=tuple(_TASKS.value),
    )
    print(
        f"JAX {jax.__version__} ({jax.default_backend()}), PyTorch {torch.__version__}; CPU cores: {cores}\n"
    )
    for part in _PARTS.value:
        measure = getattr(importlib.import_module(f"experiments.timing.{_MODULES[part]}"), part)
        tabulate = {"scale": usage_table, "fitting": fit_table}.get(_MODULES[part], race_table)
        # A twin is checked against ours, so there JAX must multiply as exactly as PyTorch does.
        has_twin = _MODULES[part] in ("pursuit", "training")
        try:
            with jax.default_matmul_precision("highest" if has_twin else None):
                text = drawing.table(*tabulate(measure(workload)))
        except ValueError as error:
            sys.exit(f"error: {error}")
        drawing.write(f"{text}\n", folder / f"{'quick_' * workload.quick}{part}.md")
        print(f"{text}\n", flush=True)


if __name__ == "__main__":
    app.run(main)
