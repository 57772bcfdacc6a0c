import importlib.util
import socket

import pytest

server = pytest.importorskip("dmp_jax.service.server")

SERVE = ["serve", "--model=heart.dmp", "--port=0"]


@pytest.fixture
def started(monkeypatch):
    """What would have been served. Whatever the address, the socket is on the loopback one."""
    calls, listen = [], server.listen
    monkeypatch.delenv("DMP_TOKEN", raising=False)
    monkeypatch.setattr(server, "listen", lambda host, port: calls.append(host) or listen("127.0.0.1", port))
    monkeypatch.setattr(server, "serve", lambda _, *arguments, **notation: calls.extend(arguments))
    return calls


def test_it_listens_on_the_loopback_address_and_takes_the_stop_flags(dmp, started):
    result = dmp(*SERVE, "--workers=3", "--rounds=2", "--budget=30")
    host, model, workers, token = started
    assert (host, workers, token, model.stop.rounds, model.stop.budget) == ("127.0.0.1", 3, None, 2, 30)
    assert "Serving heart.dmp at http://127.0.0.1:" in result.err


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_any_other_address_needs_a_token(dmp, started, monkeypatch, host):
    assert "needs a token" in dmp(*SERVE, f"--host={host}").error
    for weak in ("", "short", "long enough, but with spaces"):
        monkeypatch.setenv("DMP_TOKEN", weak)
        assert "at least 16" in dmp(*SERVE, f"--host={host}").error
    assert started == []
    monkeypatch.setenv("DMP_TOKEN", "0123456789abcdef")
    assert dmp(*SERVE, f"--host={host}").status == 0
    assert (started[0], started[-1]) == (host, "0123456789abcdef")


def test_a_name_for_an_address_and_a_port_in_use_are_refused(dmp, started):
    assert "IP addresses" in dmp(*SERVE, "--host=ward.example").error
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use; choose another" in dmp(*SERVE, f"--port={taken.getsockname()[1]}").error


def test_without_the_extra_it_says_how_to_install_it(dmp, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert 'pip install ".[serve]"' in dmp(*SERVE).error
