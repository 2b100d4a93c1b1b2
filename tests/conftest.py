import gc
import os

import pytest

from tests.support import postgres_server, scratch_postgres

# Tests download no vocabulary: without a local copy they count by the estimate.
if "TIKTOKEN_CACHE_DIR" not in os.environ:
    os.environ["LG_CONTEXT_TOKENIZER"] = "estimate"


@pytest.fixture
def postgres_url():
    """A new, empty database on the server that LG_CONTEXT_TEST_POSTGRES names."""
    with scratch_postgres(postgres_server()) as url:
        yield url


def pytest_collection_finish():
    # Otherwise each full collection of garbage walks all of the providers' imported classes again.
    gc.collect()
    gc.freeze()
