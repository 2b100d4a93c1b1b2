"""Every use of a name that LangGraph, LangChain, Pydantic or aiosqlite does not document.

Each fails loudly when it is gone, and `tests/upstream` names them all.
"""

from typing import Any


class UpstreamError(RuntimeError):
    """An installed library lacks something that this release relies on."""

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
