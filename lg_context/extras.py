"""Optional dependencies, imported on first use."""

from importlib import import_module
from types import ModuleType


class MissingExtraError(ImportError):
    """A feature needs an extra that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs lg-context's '{extra}' extra ({error.name or module} is missing): "
            f'run pip install ".[{extra}]" in your clone of lg-context.'
        ) from None
