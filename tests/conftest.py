import os
import uuid

import pytest

# Tests download no vocabulary: without a local copy they count by the estimate.
if "TIKTOKEN_CACHE_DIR" not in os.environ:
    os.environ["LG_CONTEXT_TOKENIZER"] = "estimate"


@pytest.fixture
def postgres_url():
    """A new, empty database on the server that LG_CONTEXT_TEST_POSTGRES names."""
    server = os.environ.get("LG_CONTEXT_TEST_POSTGRES")
    if not server:
        pytest.skip("set LG_CONTEXT_TEST_POSTGRES to a server's URL, as .ci/run does")
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{server.rpartition('/')[0]}/{name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
