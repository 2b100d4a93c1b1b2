import asyncio

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from lg_context.checkpoint import PurgingCheckpointer


@pytest.mark.parametrize("stock_format", [False, True])
async def test_langgraphs_conformance_suite_passes_whole(backend, stock_format):
    checkpointer = PurgingCheckpointer(backend.saver(), stock_format=stock_format)

    @checkpointer_test(name=backend.kind)
    async def factory():
        await checkpointer.aprune(await asyncio.to_thread(threads), strategy="delete")
        yield checkpointer

    def threads():
        return list(
            {saved.config["configurable"]["thread_id"] for saved in checkpointer.list(None)}
        )

    results = (await validate(factory)).results
    assert {name: result.failures for name, result in results.items() if not result.passed} == {}
    assert {"prune", "copy_thread", "delete_for_runs"} <= results.keys()
