"""Every use of a name that LangGraph, LangChain, Pydantic or aiosqlite does not document.

Each use fails loudly if its name disappears, and `tests/upstream` lists all of the names.
"""

from typing import Any


class UpstreamError(RuntimeError):
    def __str__(self) -> str:
        return (
            f"lg-context needs {self.args[0]}, which the installed version lacks. Upgrade "
            "lg-context, or install the versions of its dependencies that it declares."
        )


def private(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise UpstreamError(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}") from None
