import pytest

from lg_context.cache import ResponseCache
from tests.cache.support import Bot


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "cache.sqlite")


@pytest.fixture
def open_cache(location):
    opened = []

    def open_cache(*args, **options):
        opened.append(ResponseCache(location, *args, **options))
        return opened[-1]

    yield open_cache
    for cache in opened:
        cache.close()


@pytest.fixture(params=["sync", "async"])
def make_bot(request):
    return lambda *args, **options: Bot(*args, mode=request.param, **options)
