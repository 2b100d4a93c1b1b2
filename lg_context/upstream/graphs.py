"""Finding the graphs that use a checkpointer, which LangGraph never tells a checkpointer."""

import gc
from collections.abc import Callable, Collection
from typing import Any

from langgraph.graph.state import CompiledStateGraph
from typing_extensions import is_typeddict


def state_classes(is_wanted: Callable[[Any], bool]) -> dict[type, Collection[str]]:
    """The state classes and their fields, of the graphs whose checkpointer `is_wanted`.

    TypedDicts are left out. This walks the process's heap, which takes tens of milliseconds.
    """
    graphs = [each for each in gc.get_objects() if type(each) is CompiledStateGraph]
    graphs = [graph for graph in graphs if is_wanted(graph.checkpointer)]
    inner = [sub for graph in graphs for _, sub in graph.get_subgraphs(recurse=True)]
    return {
        schema: channels
        for graph in (*graphs, *inner)
        if isinstance(graph, CompiledStateGraph)
        for schema, channels in graph.builder.schemas.items()
        if isinstance(schema, type) and not is_typeddict(schema)
    }
