"""Most of the suite's time is compilation, so it compiles lightly, and nothing twice."""

import contextlib
import gc
import os
import shutil
from unittest import mock

import jax
import pytest

from dmp_jax.cli.compiled_code import QUICK_COMPILING

os.environ.setdefault(
    "XLA_FLAGS",
    f"{QUICK_COMPILING},xla_cpu_disable_slp_vectorizer --xla_backend_optimization_level=1 "
    "--xla_cpu_parallel_codegen_split_count=1",
)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
jax.config.update("jax_disable_most_optimizations", True)
# Workers run side by side, and their thread pools would only spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tracing makes millions of objects, and by default every few hundred start a search for cycles.
gc.set_threshold(100_000)

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for this run, shared by its workers and their subprocesses."""
    run = tmp_path_factory.getbasetemp()
    folder = str((run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="module")
def optimised():
    """For the modules that train for longer than they compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="module", params=["closed form", pytest.param("networks", marks=pytest.mark.slow)])
def forecaster(request):
    """A context in which Lookahead fits a small linear table this way."""
    if request.param == "closed form":
        return contextlib.nullcontext()
    return mock.patch("dmp_jax.methods.lookahead.closed_form.ClosedForm.fit", return_value=None)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()
