from lg_context.checkpoint.operations import Operations
from tests.checkpoint.backends import THREAD, backend_fixture, thread
from tests.checkpoint.commands import answer, run
from tests.checkpoint.test_migration import history
from tests.checkpoint.test_removal import REMOVE, tell

backend = backend_fixture(["sqlite-sync", "postgres-sync"])


def test_convert_and_export_keep_all_history_until_asked_to_erase(backend):
    stock = backend.stock()
    tell(stock)
    stock.update_state(THREAD, REMOVE)
    before = history(stock)
    assert answer(backend, "convert")["checkpoints"] == 10
    assert history(backend.open()[0]) == before
    assert answer(backend, "export", "--dry-run")["checkpoints"] == 10
    assert answer(backend, "export")["threads"] == 1
    assert history(stock) == before
    assert answer(backend, "convert", "--erase-removed")["erased_messages"] == 1
    backend.assert_gone()


def test_an_interrupted_conversion_goes_on_where_it_stopped(backend, monkeypatch):
    stock, convert = backend.stock(), Operations.convert
    for name in "abc":
        tell(stock, thread(name))

    def interrupted(self, thread_id, *options):
        if thread_id == "b":
            raise KeyboardInterrupt
        return convert(self, thread_id, *options)

    with monkeypatch.context() as patch:
        patch.setattr(Operations, "convert", interrupted)
        assert run(backend, "convert").exit_code == 1
    assert "Converted: 2 threads, 18 checkpoints" in run(backend, "convert").output
    assert {row["format"] for row in answer(backend, "threads")} == {"lg-context"}
