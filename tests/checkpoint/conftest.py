from tests.checkpoint.backends import ALL, backend_fixture

backend = backend_fixture(ALL)
sqlite = backend_fixture(["sqlite-sync"])
