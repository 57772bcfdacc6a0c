"""Races whole fits against the first release and LightGBM. Each has a fresh process, and nothing compiled."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import dmp_jax as dmp
from dmp_jax.datasets.bundled import BUNDLED
from experiments import benchmark_tasks
from experiments.benchmark_tasks import Task
from experiments.boosting_bill import mean_bill
from experiments.timing.clock import OURS, cpu_time, on_accelerator
from experiments.timing.releases import FIRST, Release, first_release, imported
from experiments.timing.workload import Workload

_LIBRARIES = "import jax, flax.linen, optax, pandas, sklearn"
_WIDE_ROWS, _WIDE_MODALITIES, _TELLING = 1000, 3000, 5
# From a penalty at which nothing is read, two to a decade.
_PENALTIES = np.geomspace(10, 1e-6, 15)
_LEAVES, _MOST_ROUNDS, _PATIENCE = 63, 300, 20


class Run(NamedTuple):
    """Seconds of CPU time, and by the clock."""

    cpu: float
    clock: float
    note: str = ""


Contest = tuple[str, dict[str, Run]]


def first_fit(workload: Workload) -> Iterator[Contest]:
    runs = _both(workload, _fit_heart)
    runs["Importing"] = _kept(workload, imported(), _import)
    yield "A first dmp fit on heart", runs


def report(workload: Workload) -> Iterator[Contest]:
    yield "A first dmp fit on heart, with --report", _both(workload, _fit_heart, "--report=report.html")


def fits(workload: Workload) -> Iterator[Contest]:
    each = []
    for name in workload.tasks:
        runs = _both(workload, _fit_task, name)
        # Its time does not depend on our code, so it is kept with the release that never changes.
        runs["LightGBM's sweep"] = _kept(workload, first_release(workload.folder), _sweep, name)
        each.append(runs)
        yield name, runs
    logs = {who: np.log([runs[who][:2] for runs in each]) for who in each[0]}
    yield "Geometric mean", {who: Run(*np.exp(own.mean(axis=0))) for who, own in logs.items()}


def wide(workload: Workload) -> Iterator[Contest]:
    count = 50 if workload.quick else _WIDE_MODALITIES
    run = _kept(workload, imported(), _fit_wide, count)
    yield f"{count:,} modalities, {_WIDE_ROWS:,} rows", {OURS: run}


def _both(workload: Workload, job: Callable[..., Run], *arguments: Any) -> dict[str, Run]:
    releases = {OURS: imported(), FIRST: first_release(workload.folder)}
    return {name: _kept(workload, release, job, *arguments) for name, release in releases.items()}


def _kept(workload: Workload, release: Release, job: Callable[..., Run], *arguments: Any) -> Run:
    """Runs the job, unless the folder records it for the same code and number of cores."""
    path, cores = workload.folder / f"{'quick_' * workload.quick}fits.jsonl", len(os.sched_getaffinity(0))
    identity = [job.__name__, *arguments, release.digest, cores, *["accelerator"] * on_accelerator()]
    for known, run in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        if known == identity:
            return Run(*run)
    with release.process() as call:
        run = call(job, workload, *arguments)
    with path.open("a") as file:
        print(json.dumps([identity, run]), file=file)
    return run


def _timed(work: Callable[[], Any]) -> tuple[Run, Any]:
    cpu, clock = cpu_time(), time.perf_counter()
    result = work()
    return Run(cpu_time() - cpu, time.perf_counter() - clock), result


def _python(*arguments: str) -> Run:
    """Times a whole process on this one's release, in an empty folder and with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONPATH": str(imported().folder), "JAX_COMPILATION_CACHE_DIR": folder}
        command = [sys.executable, *arguments]
        run, done = _timed(
            lambda: subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        )
    if done.returncode:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return run


def _import(workload: Workload) -> Run:
    return sorted(_python("-c", _LIBRARIES) for _ in range(workload.rounds))[workload.rounds // 2]


def _fit_heart(workload: Workload, *flags: str) -> Run:
    heart, method = BUNDLED / "heart", ["--method=fixed_order"] * workload.quick
    files = f"--data={heart / 'heart.csv'}", f"--prices={heart / 'prices.csv'}", "--model=heart.dmp"
    return _python("-m", "dmp_jax", "fit", *files, "--label=diagnosis", *method, *flags)


def _task(workload: Workload, name: str) -> Task:
    task = benchmark_tasks.load(name, 0, workload.data_dir)
    rows = slice(300 if workload.quick else None)
    return Task._make([*((x[rows], y[rows]) for x, y in task[:3]), *task[3:]])


def _method(workload: Workload) -> dict[str, Any]:
    return {"method": dmp.DMP(width=8, steps=5)} if workload.quick else {}


def _fit_task(workload: Workload, name: str) -> Run:
    task = _task(workload, name)
    run, model = _timed(lambda: benchmark_tasks.fit(task, 0, progress=False, **_method(workload)))
    hard, mean = benchmark_tasks.under_hard_caps(model, task), benchmark_tasks.under_mean_caps(model, task)
    return run._replace(note=f"error {mean:.4f} under mean caps, {hard:.4f} under hard ones")


def _sweep(workload: Workload, name: str) -> Run:
    """Cost-efficient boosting needs a fit for each bill. Only those that bracket the budgets count."""
    import lightgbm

    task = _task(workload, name)
    modalities, (x, y) = task.modalities, task.test
    owners = np.repeat(np.arange(len(modalities)), [len(own) for own in modalities.columns])
    classes = 1 + int(task.train[1].max())
    settings: dict[str, Any] = (
        {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
    )
    settings |= {"num_leaves": _LEAVES, "lambda_l2": 1.0, "verbose": -1}
    settings |= {"cegb_penalty_feature_lazy": (modalities.costs / np.bincount(owners))[owners].tolist()}

    def boost(penalty: float) -> tuple[Run, lightgbm.Booster]:
        return _timed(
            lambda: lightgbm.train(
                settings | {"cegb_tradeoff": penalty, "num_threads": len(os.sched_getaffinity(0))},
                lightgbm.Dataset(*task.train),
                10 if workload.quick else _MOST_ROUNDS,
                valid_sets=[lightgbm.Dataset(*task.validation)],
                callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
            )
        )

    points: list[tuple[float, ...]] = []
    for penalty in _PENALTIES:
        run, booster = boost(penalty)
        bill, probs = mean_bill(booster, x, modalities, owners), np.asarray(booster.predict(x))
        error = float(np.mean((probs > 0.5 if classes == 2 else np.argmax(probs, axis=1)) != y))
        points = [*(points if bill > min(task.budgets) else []), (bill, error, run.cpu, run.clock)]
        if bill >= max(task.budgets):
            break
    bills, errors, cpu, clock = np.transpose(sorted(points))
    error = np.interp(task.budgets, bills, errors).mean()
    return Run(cpu.sum(), clock.sum(), f"error {error:.4f} under mean caps, from {len(points)} fits")


def _fit_wide(workload: Workload, count: int) -> Run:
    x = np.random.default_rng(0).standard_normal((2 * _WIDE_ROWS, count), np.float32)
    y, train, test = x[:, :: count // _TELLING].sum(axis=1) > 0, slice(_WIDE_ROWS), slice(_WIDE_ROWS, None)
    run, model = _timed(lambda: dmp.fit(0, x[train], y[train], progress=False, **_method(workload)))
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    trace = dmp.pursue(model, x[test])
    error = np.mean(trace.label != y[test])
    return run._replace(
        note=f"peak {peak:,.0f} MB; error {error:.3f} at a mean bill of {trace.cost.mean():.1f}"
    )
