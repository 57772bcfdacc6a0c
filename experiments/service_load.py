"""Sends heart patients through `dmp serve` on the loopback address, and kills one of its two workers.

    python -m experiments.service_load

A client whose request fails sends it again. Each case must end as it does in a replay of the table.
"""

import contextlib
import http.client
import itertools
import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags

import dmp_jax as dmp

_CASES = flags.DEFINE_integer("cases", 6000, "How many cases to send.", lower_bound=2)
_CLIENTS = flags.DEFINE_integer("clients", 4, "How many cases are under way at once.", lower_bound=1)
_HOST, _WORKERS = "127.0.0.1", 2
# A case is lost if one of its requests fails this often.
_ATTEMPTS = 3
_PATIENCE_SECONDS = 300


class Request(NamedTuple):
    """When it was first sent, when its reply came, and how often it was sent."""

    sent: float
    answered: float
    attempts: int


@contextlib.contextmanager
def server(path: Path) -> Iterator[tuple[int, list[int]]]:
    """Runs `dmp serve`. Gives its port and its workers' process ids, once they are ready."""
    options = [f"--model={path}", "--port=0", f"--workers={_WORKERS}"]
    environment = {name: value for name, value in os.environ.items() if name != "DMP_TOKEN"}
    lines: queue.Queue[str] = queue.Queue()
    with subprocess.Popen(
        [sys.executable, "-m", "dmp_jax", "serve", *options],
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        reader = threading.Thread(
            target=lambda: [*map(lines.put, itertools.chain(process.stderr or (), [""]))]
        )
        reader.start()
        try:
            log = ""
            while log.count("startup complete") < _WORKERS:
                log += (line := lines.get(timeout=_PATIENCE_SECONDS))
                if not line:
                    raise RuntimeError(f"the server did not start:\n{log}")
            workers = re.findall(r"Started server process \[(\d+)", log)
            yield int(re.findall(rf"{_HOST}:(\d+)", log)[0]), list(map(int, workers))
        finally:
            process.terminate()
            reader.join()


def run_case(port: int, patient: dict[str, Any], requests: list[Request]) -> dict[str, Any] | None:
    """The case's last reply, or None if it was lost."""
    answers: list[dict[str, Any]] = []
    with contextlib.closing(http.client.HTTPConnection(_HOST, port, timeout=_PATIENCE_SECONDS)) as connection:
        while (turn := post(connection, {"answers": answers}, requests)) and not turn["done"]:
            answers += [
                {"modality": order["modality"], "values": {name: patient[name] for name in order["columns"]}}
                for order in turn["ask"]
            ]
    return turn


def post(connection: http.client.HTTPConnection, case: Any, requests: list[Request]) -> dict[str, Any] | None:
    sent = time.perf_counter()
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            connection.request("POST", "/api/case", json.dumps(case), {"Content-Type": "application/json"})
            response = connection.getresponse()
            reply = json.loads(response.read())
        except (OSError, http.client.HTTPException):
            connection.close()
        else:
            requests.append(Request(sent, time.perf_counter(), attempt))
            return reply if response.status == 200 else None
    return None


def measure(model: dmp.Model, x: Any, cases: int, clients: int) -> dict[str, float]:
    """Sends the rows of `x` in turn, and kills a worker once half of the cases have ended."""
    patients, replay = json.loads(x.to_json(orient="records")), dmp.pursue(model, x)
    expected = list(zip(replay.label.tolist(), replay.cost.tolist(), map(list, replay.bought), strict=True))
    requests: list[Request] = []
    with tempfile.TemporaryDirectory() as folder:
        dmp.save(model, path := Path(folder) / "heart.dmp")
        with server(path) as (port, workers), ThreadPoolExecutor(clients) as pool:
            lost = unlike = 0
            for i, turn in enumerate(
                pool.map(lambda i: run_case(port, patients[i % len(x)], requests), range(cases))
            ):
                if i == cases // 2:
                    os.kill(workers[0], signal.SIGKILL)
                    killed = time.perf_counter()
                lost += turn is None
                unlike += (
                    turn is not None and (turn["label"], turn["cost"], turn["bought"]) != expected[i % len(x)]
                )

    sent, answered, attempts = np.array(requests).T
    figures: dict[str, float] = {
        "cases": cases,
        "lost": lost,
        "unlike the replay": unlike,
        "requests": len(requests),
    }
    figures |= {"sent again": np.sum(attempts > 1), "cases a second": cases / (answered.max() - sent.min())}
    for name, part in (
        ("whole run", sent > 0),
        ("before the kill", answered < killed),
        ("after it", answered >= killed),
    ):
        milliseconds = 1e3 * (answered - sent)[part]
        figures |= {
            f"{name}: requests a second": part.sum() / np.ptp(answered[part]),
            f"{name}: median ms": np.median(milliseconds),
            f"{name}: slowest 1% over ms": np.quantile(milliseconds, 0.99),
            f"{name}: slowest ms": milliseconds.max(),
        }
    return figures


def main(_: Sequence[str]) -> None:
    x, y, modalities = dmp.datasets.heart()
    model = dmp.fit(0, x, y, modalities, progress=False)
    figures = measure(
        model.replace(stop=dmp.Stop(budget=120, confidence=0.9)), x, _CASES.value, _CLIENTS.value
    )
    for name, value in figures.items():
        print(f"{name:<36} {value:10,.1f}".removesuffix(".0"))
    if figures["lost"] or figures["unlike the replay"]:
        sys.exit("Some cases were lost, or ended otherwise than in the replay.")


if __name__ == "__main__":
    app.run(main)
