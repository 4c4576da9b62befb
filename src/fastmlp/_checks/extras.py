"""Import optional libraries on first use."""

import importlib
from typing import Any


def require(module_name: str, extra: str) -> Any:
    """Import a module, or say which extra brings it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        message = f"this needs {error.name}; install it with: pip install 'fastmlp[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error
