import gc
import os
import re
import zlib
from collections import defaultdict
from itertools import product

import pytest

from tests.checkpoint.backends import ALL, KINDS
from tests.support import IS_FULL, postgres_server, scratch_postgres

MODES = [modes for modes in product(("sync", "async"), repeat=len(KINDS)) if len(set(modes)) > 1]

# The workers already fill the cores, and numpy's idle threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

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


def pytest_collection_modifyitems(config, items):
    """A test of all six back ends runs on each store once, sync on some and async on others.

    Sync and async share their logic, and which is taken goes by the test's name.
    """
    by_test = defaultdict(dict)
    for item in () if IS_FULL else items:
        if (backend := re.search(r"(memory|sqlite|postgres)-a?sync", item.name)) is not None:
            by_test[item.nodeid.replace(backend[0], "")][backend[0]] = item
    spared = set()
    for name, runs in by_test.items():
        modes = MODES[zlib.crc32(name.encode()) % len(MODES)]
        chosen = {f"{kind}-{mode}" for kind, mode in zip(KINDS, modes, strict=True)}
        spared.update(runs[backend] for backend in runs.keys() - chosen if len(runs) == len(ALL))
    config.hook.pytest_deselected(items=list(spared))
    items[:] = [item for item in items if item not in spared]
