"""The server's checkpointer. It refuses a graph that was compiled with one of its own."""

import sqlite3
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from lg_context import PurgingCheckpointer

DATABASE = Path(".langgraph_api/checkpoints.sqlite")
DATABASE.parent.mkdir(exist_ok=True)

# The wrapper runs the saver on a worker thread, so the server's event loop never waits for it.
checkpointer = PurgingCheckpointer(SqliteSaver(sqlite3.connect(DATABASE, check_same_thread=False)))
