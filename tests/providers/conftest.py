import threading

import pytest

from tests.providers.clients import SETUPS, client
from tests.providers.servers.base import Server


@pytest.fixture(scope="session")
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def connect(server, monkeypatch):
    """Gives a provider's stand-in, and its real client with these fields changed."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def connect(name, **fields):
        kind, model, *_ = SETUPS[name]
        server.provider = kind(model)
        copy = client(name, server.url).model_copy(update=fields)
        return server.provider, copy

    return connect
