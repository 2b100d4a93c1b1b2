"""Context management for LangGraph agents. `__init__.pyi` lists the public names."""

import lazy_loader

# Each name is imported when it is first used: some need an extra, and none should cost all users.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
