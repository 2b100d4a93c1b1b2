import pytest

from tests.studio.devserver import DevServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("langgraph_api", reason="needs the studio extra")
    server = DevServer(tmp_path_factory.mktemp("studio"))
    try:
        server.start()
        yield server
    finally:
        server.stop()
    assert "Blocking call" not in server.log.read_text()


@pytest.fixture
def secret(request):
    """A text that no other test says, since they share the server's files."""
    return f"sk-{abs(hash(request.node.name))}"
