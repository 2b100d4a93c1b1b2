"""Schemas, roles, pools and migrations."""

import uuid

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg_pool import NullConnectionPool

from lg_context.checkpoint import PurgingCheckpointer
from tests.checkpoint.backends import SECRET, THREAD, chat, say, thread
from tests.checkpoint.test_removal import KEPT, REMOVE, now, tell


@pytest.fixture
def connect(postgres_url):
    opened = []

    def saver(path="public", **options):
        opened.append(conn := psycopg.connect(postgres_url, autocommit=True, **options))
        conn.execute("SELECT set_config('search_path', %s, false)", [path])
        return PostgresSaver(conn)

    saver().conn.execute('CREATE SCHEMA acme; CREATE SCHEMA "Odd %s?"')
    yield saver
    for conn in opened:
        conn.close()


@pytest.fixture
def role(connect):
    """A role that may use the tables that exist, and owns none."""
    admin, name = connect().conn, f"role_{uuid.uuid4().hex}"
    admin.execute(f"CREATE ROLE {name} LOGIN; GRANT pg_read_all_data, pg_write_all_data TO {name}")
    yield name
    admin.execute(f"DROP ROLE {name}")


def graph_on(saver):
    return chat().compile(PurgingCheckpointer(saver))


@pytest.mark.parametrize("set_up", ["stock", "ours", "never"])
def test_tenants_share_nothing(connect, set_up):
    graphs = []
    for path in ("public", "acme, public"):
        graphs.append(graph := graph_on(saver := connect(path)))
        if set_up != "never":
            (saver if set_up == "stock" else graph.checkpointer).setup()
        graph.invoke(say(path), THREAD)
    public, acme = graphs
    acme.invoke(say("own"), thread("own"))
    public.checkpointer.vacuum()
    assert (now(public)[::2], now(acme)[::2]) == (["public"], ["acme, public"])
    assert now(acme, thread("own"))[0] == "own"


def test_a_stock_database_in_a_later_schema_is_used_where_it_is(connect):
    (stock := connect()).setup()
    tell(chat().compile(stock))
    for _ in range(2):
        graph = graph_on(connect("acme, public"))
        assert now(graph)[0] == "before"
        graph.invoke(say("on"), THREAD)


def test_one_connection_can_serve_tenants_in_turn(connect):
    graph = graph_on(saver := connect())
    graph.invoke(say("public"), THREAD)
    saver.conn.execute("SET search_path = acme, public")
    saver.setup()
    with pytest.raises(RuntimeError, match=r"setup\(\)"):
        graph.invoke(say("acme"), THREAD)
    graph.checkpointer.setup()
    assert len(graph.invoke(say("acme"), THREAD)["messages"]) == 2


@pytest.mark.parametrize("host", ["public", '"Odd %s?"'])
def test_items_that_format_1_left_in_a_shared_schema_move_to_their_tenant(connect, host):
    tell(graph_on(saver := connect("acme")))
    shared = graph_on(connect(host))
    shared.invoke(say("theirs"), thread("theirs"))
    for table in ("threads", "items", "tasks"):
        table = f"lg_context_{table}"
        saver.conn.execute(f"INSERT INTO {host}.{table} TABLE {table}; DROP TABLE {table}")
    shared.checkpointer.vacuum()
    graph = graph_on(connect(f"acme, {host}"))
    graph.update_state(THREAD, REMOVE)
    assert (now(graph), now(shared, thread("theirs"))[0]) == (KEPT, "theirs")
    rows = saver.conn.execute(f"TABLE lg_context_items UNION TABLE {host}.lg_context_items")
    assert SECRET not in repr(rows.fetchall())


def test_setup_runs_the_savers_new_migrations(connect):
    PurgingCheckpointer(saver := connect()).setup()
    last = len(PostgresSaver.MIGRATIONS) - 1
    saver.conn.execute("ALTER TABLE checkpoint_writes DROP COLUMN task_path")
    saver.conn.execute("DELETE FROM checkpoint_migrations WHERE v = %s", [last])
    (graph := graph_on(connect())).checkpointer.setup()
    assert len(graph.invoke(say("hi"), THREAD)["messages"]) == 2


def test_a_stock_database_can_be_read_without_the_right_to_add_tables(connect, role):
    (stock := connect()).setup()
    tell(chat().compile(stock))
    readers = [connect(options="-c default_transaction_read_only=on"), connect(user=role)]
    graphs = list(map(graph_on, readers))
    assert [len(now(graph)) for graph in graphs] == [6, 6]
    with pytest.raises(RuntimeError, match="a role that may"):
        graphs[1].invoke(say("on"), THREAD)
    graph_on(connect()).invoke(say("on"), THREAD)
    assert [len(now(graph)) for graph in graphs] == [8, 8]


def test_a_role_that_owns_no_table_can_erase_and_is_told_that_it_cannot_vacuum(connect, role):
    PurgingCheckpointer(connect()).setup()
    (graph := graph_on(connect(user=role))).checkpointer.setup()
    tell(graph)
    assert graph.checkpointer.purge("t", text=SECRET).complete
    with pytest.raises(PermissionError, match="role that owns them"):
        graph.checkpointer.vacuum()


async def test_a_null_pool_works(postgres_url):
    with NullConnectionPool(postgres_url, kwargs={"autocommit": True}, open=False) as pool:
        assert (
            len((await graph_on(PostgresSaver(pool)).ainvoke(say("hi"), THREAD))["messages"]) == 2
        )
