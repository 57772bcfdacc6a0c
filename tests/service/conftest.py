import threading

import pytest

import dmp_jax as dmp
from support import quick_fit

uvicorn = pytest.importorskip("uvicorn")

from dmp_jax.service.app import make_app  # noqa: E402
from dmp_jax.service.server import listen  # noqa: E402


@pytest.fixture(scope="package")
def heart():
    x, y, modalities = dmp.datasets.heart()
    return x, quick_fit(x, y, modalities).replace(stop=dmp.Stop(budget=120, confidence=0.97))


@pytest.fixture(scope="package")
def serve():
    """Serves a model from a thread, on the loopback address, and gives its URL."""
    running = []

    def start(model, token=None, **options):
        listener = listen("127.0.0.1", 0)
        server = uvicorn.Server(
            uvicorn.Config(make_app(model, token, **options), log_config=None, access_log=False)
        )
        running.append((server, threading.Thread(target=server.run, args=[[listener]], daemon=True)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running[-1][1].start()
        return url

    yield start
    for server, _ in running:
        server.should_exit = True
    for _, thread in running:
        thread.join()


@pytest.fixture(scope="package")
def url(serve, heart):
    return serve(heart[1])
